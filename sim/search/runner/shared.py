"""What a run and an audit have in common."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sim.config.schema import Scenario
from sim.errors import InputError, Refusal
from sim.replay.device import Target, nothing_to_check
from sim.result import Result
from sim.status import Status


def require_recordable(scenario: Scenario) -> None:
    if scenario.transfer:
        raise InputError(f"{scenario.name}: transfer: a recording cannot hold transfers")
    if scenario.worker.cascade:
        raise InputError(
            f"{scenario.name}: worker.cascade: a recording cannot hold shared prefixes"
        )


@contextmanager
def collector_paused() -> Iterator[None]:
    """A replay makes no cyclic garbage, and looking for some would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def refused(result: Result, refusal: Refusal, target: Target | None) -> Result:
    verdict = nothing_to_check(target, "the run was refused") if target else None
    return replace(result, status=Status.REFUSED, refusal=str(refusal), cross_check=verdict)


def blank_result(name: str, engine: str) -> Result:
    return Result(scenario=name, status=Status.CLEAN, expected="clean", engine=engine)


def as_vllm_runs_it(scenario: Scenario) -> Scenario:
    """vLLM's worker is told only of new blocks, so its tables keep those that were released."""
    return replace(scenario, design=replace(scenario.design, worker_table="append-only"))
