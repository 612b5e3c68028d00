"""This module turns Steps into frames, which are the JSON objects that a recording holds."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sim.config.schema import Scenario
from sim.engines.step import Row, Step
from sim.engines.tables import Tables
from sim.trace.request import Request

Frame = dict[str, Any]

MAX_IDLE_FRAMES = 1000
"""A longer idle stretch is left out."""
MAX_LISTED_POOL = 1024
"""The free queue of a larger pool is left out: it would be most of the file."""


class Speller:
    """This turns each Step of one run into its frames. The Steps must list all of their rows."""

    def __init__(
        self, scenario: Scenario, free_queue: Callable[[], list[int]], streamed: bool
    ) -> None:
        config = scenario.config
        self._tables = Tables(len(config.groups))
        self._streamed = streamed
        self._free_queue = free_queue
        self._lists_pool = not streamed and config.num_blocks <= MAX_LISTED_POOL
        self._pool = self._pool_now()
        patterned = config.speculative and config.speculative.accept and scenario.requests
        self._states_acceptance = not patterned
        self._next_index = 0

    def frames(self, step: Step) -> Iterator[Frame]:
        """Yield the idle steps before this one, and then it. Call it before the engine goes on."""
        if not self._streamed and step.index - self._next_index <= MAX_IDLE_FRAMES:
            for index in range(self._next_index, step.index):
                yield self._spell(Step(index))
        self._next_index = step.index + 1
        self._pool = self._pool_now()
        yield self._spell(step)

    def _pool_now(self) -> Frame:
        if not self._lists_pool:
            return {}
        queue = self._free_queue()
        return {"num_free": len(queue), "free_queue": queue}

    def _spell(self, step: Step) -> Frame:
        frame = {
            "step": step.index,
            "aborted": _ids(step.aborted),
            "scheduled": [self._row(row) for row in step.rows],
            **(_changes(step) if self._streamed else self._whole_tables(step)),
            "zero": step.zero,
            "copies": [list(pair) for pair in step.copies],
            "preempted": _ids(sorted(step.preempted, key=lambda request: request.index)),
            "emitted": {request.id: count for request, count in step.emitted.items()},
            "finished": _ids(step.finished),
            **self._pool,
        }
        if step.checkpoints:
            frame["checkpoints"] = [[one.request.id, *one[1:]] for one in step.checkpoints]
        if step.stalled:
            frame["stalled"] = {"id": step.stalled[0].id, "reason": step.stalled[1]}
        if self._streamed:
            return {name: value for name, value in frame.items() if value or name == "step"}
        return frame

    def _whole_tables(self, step: Step) -> Frame:
        self._tables.follow(step)
        whole = {request.id: [*map(list, tables)] for request, tables in self._tables.of.items()}
        self._tables.close([*step.finished, *(step.stalled or ())[:1]])
        return {"tables": whole}

    def _row(self, row: Row) -> Frame:
        spelled: Frame = {"id": row.request.id, "tokens": row.tokens, "computed": row.computed}
        for name, default in (("drafts", 0), ("admitted", False), ("samples", True)):
            if not self._streamed or getattr(row, name) != default:
                spelled[name] = getattr(row, name)
        if row.drafts and self._states_acceptance:
            spelled["accepted"] = row.accepted
        return spelled


def _changes(step: Step) -> Frame:
    nulled = [[d.request.id, d.group, d.start, [0] * (d.stop - d.start)] for d in step.drops]
    added = [[new.request.id, new.group, new.column, new.blocks] for new in step.new_blocks]
    return {"changes": nulled + added}


def _ids(requests: Iterable[Request]) -> list[str]:
    return [request.id for request in requests]
