"""kvsan: a sanitizer and simulator for the KV cache of LLM servers.

The names listed here are the public API. Every other submodule is internal.
"""

from importlib import import_module
from types import ModuleType

from sim.core.errors import InputError, Refusal
from sim.core.findings import Finding
from sim.core.result import Result
from sim.design.plugins import policy
from sim.runner import audit, run
from sim.scenario.load import load
from sim.scenario.schema import Scenario
from sim.testing import assert_clean

__version__ = "0.1.0"
__all__ = [
    "Finding",
    "InputError",
    "Refusal",
    "Result",
    "Scenario",
    "assert_clean",
    "audit",
    "load",
    "policy",
    "run",
    "strategies",
]


def __getattr__(name: str) -> ModuleType:
    """`sim.strategies` imports Hypothesis, so it waits until it is asked for."""
    if name != "strategies":
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    return import_module("sim.strategies")
