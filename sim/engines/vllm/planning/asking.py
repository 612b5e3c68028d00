"""Queries reach vLLM's start-up through this."""

from sim.engines.planning.asking import Planner
from sim.engines.vllm.project import PROJECT

PLANNER = Planner(
    PROJECT, "sim.engines.vllm.planning.meta", "VLLM_LOGGING_LEVEL", "VLLM_CACHE_ROOT"
)
