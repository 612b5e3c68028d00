"""kvsan: a sanitizer and simulator for the KV cache of LLM servers.

The names listed here are the public API. Every submodule is internal.
"""

from sim.core.errors import InputError
from sim.core.findings import Finding
from sim.core.result import Result
from sim.runner import run
from sim.scenario.load import load
from sim.scenario.schema import Scenario

__version__ = "0.1.0"
__all__ = ["Finding", "InputError", "Result", "Scenario", "load", "run"]
