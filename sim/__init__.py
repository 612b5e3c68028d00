"""kvsan: a sanitizer and simulator for the KV cache of LLM servers.

The names listed here are the public API. Every submodule is internal.
"""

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
]
