"""A Result comes from running a scenario, or from auditing a recording or a file of events."""

from sim.search.runner.auditing import audit, observed_audit
from sim.search.runner.inspection import Inspection, Progress, Watcher
from sim.search.runner.options import DIFFS, Options, connector_of, with_connector
from sim.search.runner.registry import (
    BUILTIN,
    OWN_ENGINES,
    REAL_ENGINES,
    SGLANG,
    VLLM,
    engine_named,
    real_engine,
)
from sim.search.runner.running import audit_in_its_place, observed_run, run, tapped, watched_run
from sim.search.runner.trust import trusted_vllm

__all__ = [
    "BUILTIN",
    "DIFFS",
    "OWN_ENGINES",
    "REAL_ENGINES",
    "SGLANG",
    "VLLM",
    "Inspection",
    "Options",
    "Progress",
    "Watcher",
    "audit",
    "audit_in_its_place",
    "connector_of",
    "engine_named",
    "observed_audit",
    "observed_run",
    "real_engine",
    "run",
    "tapped",
    "trusted_vllm",
    "watched_run",
    "with_connector",
]
