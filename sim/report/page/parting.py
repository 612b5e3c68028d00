"""The first step in which two designs do different things with the same requests."""

from collections.abc import Mapping
from dataclasses import fields

from sim.caches.groups import ceil_div
from sim.engines.step import Step
from sim.report.page.takes import Cut, Replay, retake
from sim.report.page.touches import touches
from sim.sanitizer.reads import first_needed
from sim.search.runner import PoolView
from sim.trace.ops import Access, Mark, Op, Read
from sim.trace.request import Request

_FIRST_REACH = 64
"""Most designs part early, and a replay row by row is slow."""
_INCIDENTAL = ("waits_for", "table")
"""Ops are equal only to themselves, and of a table only the slots that are touched count."""


def first_difference(one: Replay, other: Replay, last_step: int, most_steps: int) -> int | None:
    """Up to `last_step`. A faulty engine may crash if it goes on past its `most_steps`."""
    reach = _FIRST_REACH
    while True:
        reach = min(reach, last_step)
        prints = _Fingerprints(reach, most_steps), _Fingerprints(reach, None)
        retake(one, prints[0])
        retake(other, prints[1])
        differing = prints[0].of_steps.items() ^ prints[1].of_steps.items()
        if differing or reach == last_step:
            return min((index for index, _ in differing), default=None)
        reach *= 8


class _Fingerprints:
    lockstep = True
    """Or else two engines that do the same could differ in which rows they hold back."""

    def __init__(self, last_step: int, most_steps: int | None) -> None:
        self._most_steps, self._steps_seen = most_steps, 0
        self.of_steps: dict[int, int] = {}
        self._last_step = last_step
        self._ops: list[tuple[str, Op]] = []

    def start(self, pools: Mapping[str, PoolView]) -> None:
        self._pools = pools

    def op(self, pool: str, op: Op) -> None:
        if not isinstance(op, Mark):
            self._ops.append((pool, op))

    def step(self, step: Step) -> None:
        if step.index > self._last_step:
            raise Cut
        ops = sorted(_essence(op, self._pools[pool]) for pool, op in self._ops)
        sizes = step.tokens, step.blocks_in_use
        self.of_steps[step.index] = hash((self.of_steps.get(step.index, 0), *sizes, *ops))
        self._ops.clear()
        self._steps_seen += 1
        if self._steps_seen == self._most_steps:
            raise Cut


def _essence(op: Op, pool: PoolView) -> int:
    values: list[object] = [type(op), len(op.waits_for)]
    if isinstance(op, Read) and (group := pool.groups[op.group]).is_attention:
        first = first_needed(group, op.start)  # As below, but at no cost for each block.
        values += op.table[first // group.block_size : ceil_div(op.stop, group.block_size)]
    elif isinstance(op, Access):
        values += touches(op, pool.groups[op.group])
    for name in (field.name for field in fields(op) if field.name not in _INCIDENTAL):
        value = getattr(op, name)
        if isinstance(value, Request):
            value = value.id
        values.append(tuple(value) if isinstance(value, list) else value)
    return hash(tuple(values))
