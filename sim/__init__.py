"""kvsan: a sanitizer and simulator for the KV cache of LLM servers.

The names listed here are the public API. Every other submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sim.config.load import load
    from sim.config.schema import Scenario
    from sim.errors import InputError, Refusal
    from sim.faults.plugins import policy
    from sim.findings import Finding
    from sim.result import Result
    from sim.search.runner import audit, run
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

_HOMES = {
    "Finding": "findings",
    "InputError": "errors",
    "Refusal": "errors",
    "Result": "result",
    "Scenario": "config.schema",
    "assert_clean": "testing",
    "audit": "search.runner",
    "load": "config.load",
    "policy": "faults.plugins",
    "run": "search.runner",
}


def __getattr__(name: str) -> object:
    """A name is imported when it is asked for, so the program can catch Ctrl-C from its start."""
    if name == "strategies":
        return import_module("sim.strategies")
    if name not in _HOMES:
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"sim.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
