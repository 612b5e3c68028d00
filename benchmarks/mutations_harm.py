"""What a slip does to memory, measured without the sanitizer."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from kvsan_reference.checker import SlotChecker
from sim.config.schema import Scenario
from sim.engines.builtin.assembly import assemble
from sim.engines.layout import Layout, resolve
from sim.engines.step import Row, Step
from sim.engines.worker import Worker
from sim.trace.events import Access, Op
from sim.trace.request import Request
from sim.workload.feed import Feed

_WHAT_AN_OP_SAYS = (
    *("step", "last_step", "request", "group", "column", "blocks", "hit"),
    *("start", "stop", "rejected_from", "drafts", "source", "destination"),
)


def memory_use(scenario: Scenario) -> int:
    """A hash of every Op with the table that it goes through, and of each step's free queue."""
    layout, seen = resolve(scenario), list[object]()

    def note(op: Op) -> None:
        said = [getattr(op, name, None) for name in _WHAT_AN_OP_SAYS]
        said[2] = said[2] and said[2].index
        seen.append(repr((type(op).__name__, said, isinstance(op, Access) and op.table)))

    worker = Worker(layout, scenario.config.async_scheduling, note)
    for step, free_queue in _steps(scenario, layout):
        worker.execute(step)
        seen.append(tuple(free_queue))
    return hash(tuple(seen))


def harm_of(scenario: Scenario, slot_by_slot: bool = True) -> str | None:
    """The first thing that the engine's Steps do and no correct engine may. It needs no worker."""
    layout, config = resolve(scenario), scenario.config
    checker = _slot_checker(scenario, layout) if slot_by_slot else None
    ledger = _Ledger(scenario, layout)
    every_block = list(range(1, config.num_blocks))
    free_queue = every_block
    for step, free_queue in _steps(scenario, layout):
        if step.stalled:
            return "a request never finishes"
        frame = ledger.spell(step) | {"free_queue": free_queue}
        for violation in checker.check(frame) if checker else ():
            # Where an unsettled group's states go is unknown, but not who owns its blocks.
            if violation.group not in layout.unsettled or violation.kind == "pool-accounting":
                return f"slot checker: {violation.kind}"
        if len(set(free_queue)) < len(free_queue):
            return "a block is free twice"
        if ledger.complaint:
            return ledger.complaint
    if ledger.unfinished:
        return "a request never finishes"
    return None if sorted(free_queue) == every_block else "a block is lost"


def _steps(scenario: Scenario, layout: Layout) -> Iterator[tuple[Step, list[int]]]:
    with ExitStack() as cleanup:
        feed = Feed(scenario, cleanup)
        engine = assemble(scenario, layout, feed.step_us)
        core = engine.core
        for step in engine.steps(feed.requests()):
            yield step, core.free_queue()


def _slot_checker(scenario: Scenario, layout: Layout) -> SlotChecker:
    beyond = 4 * scenario.config.max_drafts + 8
    tokens = []
    for spec in scenario.requests:
        assert spec.out_base is not None  # The generator always gives one.
        runs = (*spec.prompt, (spec.out_base, spec.max_tokens + beyond))
        tokens.append([first + n for first, count in runs for n in range(count)])
    return SlotChecker(
        [asdict(group) for group in layout.groups],
        dict(zip(scenario.request_ids, tokens, strict=True)),
        loads=scenario.kernel.loads,
        tile=scenario.kernel.tile,
        async_scheduling=scenario.config.async_scheduling,
    )


class _Ledger:
    """Follows tables and positions, to spell each Step out and to hold it to the batch's limits."""

    def __init__(self, scenario: Scenario, layout: Layout) -> None:
        self._config = scenario.config
        self._num_groups = len(layout.groups)
        self._tables: dict[Request, list[list[int]]] = {}
        self._position: dict[Request, int] = {}
        self._furthest: Counter[Request] = Counter()
        self.unfinished: set[Request] = set()
        self.complaint: str | None = None

    def spell(self, step: Step) -> dict[str, Any]:
        self.unfinished.update(step.arrived)
        self.unfinished.difference_update(step.aborted, step.finished)
        self._edit_tables(step)
        explicit = {row.request for row in step.rows}
        rows = step.rows + [
            Row(request, self._position[request], 1, 0, admitted=False, samples=True)
            for request in self._tables
            if request not in explicit and request not in step.paused
        ]
        for row in rows:
            end = row.computed + row.tokens - row.drafts + row.accepted
            self._position[row.request] = end
            self._furthest[row.request] = max(self._furthest[row.request], end)
        self._judge(step, rows)
        frame = {
            "step": step.index,
            "scheduled": [_spelled(row) for row in rows],
            "tables": {request.id: tables for request, tables in self._tables.items()},
            "zero": step.zero,
            "copies": step.copies,
            "aborted": [request.id for request in step.aborted],
            "preempted": [request.id for request in step.preempted],
            "finished": [request.id for request in step.finished],
        }
        for request in step.finished:
            self._tables.pop(request, None)
        return frame

    def _edit_tables(self, step: Step) -> None:
        for request in step.aborted + step.preempted:
            self._tables.pop(request, None)
        for row in step.rows:
            if row.admitted:
                self._tables[row.request] = [[] for _ in range(self._num_groups)]
        for drop in step.drops:
            table = self._tables[drop.request][drop.group]
            table[drop.start : drop.stop] = [0] * len(table[drop.start : drop.stop])
        for new in step.new_blocks:
            table = self._tables[new.request][new.group]
            table += [0] * (new.column - len(table))
            table[new.column : new.column + len(new.blocks)] = new.blocks

    def _judge(self, step: Step, rows: list[Row]) -> None:
        config = self._config
        if any(row.request not in self._tables for row in rows):
            self.complaint = "a row has no table"
        elif len(self._tables) > config.max_num_seqs:
            self.complaint = "more than max_num_seqs run"
        elif sum(row.tokens for row in rows) > config.max_num_batched_tokens:
            self.complaint = "a batch exceeds max_num_batched_tokens"
        for request in step.finished:
            if self._furthest[request] < min(request.full_length, config.max_model_len) - 1:
                self.complaint = "a request ends with tokens never computed"


def _spelled(row: Row) -> dict[str, Any]:
    names = ("computed", "tokens", "drafts", "accepted", "admitted")
    return {"id": row.request.id} | {name: getattr(row, name) for name in names}
