"""Queries reach SGLang's start-up through this."""

from sim.engines.planning.asking import Planner
from sim.engines.sglang.project import LOG, PROJECT

PLANNER = Planner(PROJECT, "sim.engines.sglang.planning.meta", LOG)
