"""The two ways to a Result: run a scenario on an engine, or audit a recording."""

from sim.runner.auditing import audit, observed_audit
from sim.runner.options import ENGINES, Options
from sim.runner.running import observed_run, run, tapped, trusted_vllm, watched_run

__all__ = [
    "ENGINES",
    "Options",
    "audit",
    "observed_audit",
    "observed_run",
    "run",
    "tapped",
    "trusted_vllm",
    "watched_run",
]
