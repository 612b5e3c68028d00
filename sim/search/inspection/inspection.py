"""Run the judges over a run's Steps, and gather their findings into a Result."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sim.config.schema import Scenario
from sim.engines.layout import Layout
from sim.engines.step import Step
from sim.engines.worker import Worker
from sim.errors import EngineCrash
from sim.findings import Finding
from sim.replay.device import Target
from sim.replay.gaps import left_unchecked
from sim.result import Result
from sim.sanitizer.fault import Fault
from sim.sanitizer.geometry import check_geometry
from sim.sanitizer.races import Race, RaceChecker
from sim.sanitizer.story import tell, tell_race
from sim.search.inspection.books import Books
from sim.search.inspection.pools import Watcher, open_pools
from sim.search.inspection.summary import (
    NO_REQUESTS,
    NO_STEP,
    blind_spots,
    describe,
    unsettled_states,
)
from sim.search.inspection.tally import Source, Tally
from sim.status import Status, Unchecked
from sim.trace.ops import DEVICE, Copy, Op, Transfer, Zero

if TYPE_CHECKING:
    from sim.search.inspection.kernels import KernelCheck

MAX_FINDINGS = 1000

Progress = Callable[[str, int, int], None]
"""Takes the name of a stage, how much of it is done, and its total."""


class Inspection:
    def __init__(
        self,
        scenario: Scenario,
        layout: Layout,
        source: Source,
        target: Target | None,
        progress: Progress | None,
        watcher: Watcher | None = None,
    ) -> None:
        if progress is not None and not callable(progress):
            raise TypeError("progress must be a function of (stage, done, total), or None")
        self._scenario = scenario
        self._layout = layout
        self._source = source
        self._progress = progress or (lambda stage, done, total: None)
        self._pools = open_pools(scenario, layout)
        self._sanitizer = self._pools[DEVICE].sanitizer
        self._watcher = watcher
        self._races: RaceChecker | None = None
        if len(self._pools) > 1:
            self._races = RaceChecker({name: pool.groups for name, pool in self._pools.items()})
        self._workers = {
            name: self._worker_for(name, pool.layout, plain=not (self._races or watcher or target))
            for name, pool in self._pools.items()
            if pool.layout
        }
        self._tally = Tally(scenario.config, source)
        self._kernels: KernelCheck | None = None
        if target:
            from sim.search.inspection import kernels  # It imports torch, which a plain run spares.

            self._kernels = kernels.KernelCheck(self._pools, target, scenario.seed)
        self._findings = [
            _in_pool(name, finding)
            for name, pool in self._pools.items()
            if pool.layout
            for finding in check_geometry(pool.groups, pool.num_blocks)
        ]
        self._reported: dict[int | None, set[tuple[object, ...]]] = {}
        """By the index of the request at fault."""
        self._omitted = 0
        self._stopped_at: int | None = None
        self._books = Books(scenario)
        config = scenario.config
        self._surely_fits = min(config.max_num_seqs, config.max_num_batched_tokens)
        """A batch of no more tokens than this needs no look."""
        self._checks_limits = True
        self.faults = 0
        """Every faulty Op, reported or not."""
        self.not_checked: list[str] = []
        self.unchecked: list[Unchecked] = []

    def replay(self, steps: Iterable[Step], keep_going: bool) -> bool:
        """Returns whether it went on to the end."""
        if self._watcher:
            self._watcher.start(self._pools)
        if self._findings:
            self.not_checked.append("every request: the run stopped at start-up")
            return False
        try:
            return self._follow(steps, keep_going)
        except EngineCrash as crash:
            self.add(crash.finding)
            return False

    def _follow(self, steps: Iterable[Step], keep_going: bool) -> bool:
        for step in steps:
            self._execute(step)
            if self._watcher:
                self._watcher.step(step)
            if self._findings and not keep_going:
                if self._tally.requests_done < self._source.total:
                    self._stopped_at = step.index
                return False
            if step.finished or step.aborted:
                self._progress("requests", self._tally.requests_done, self._source.total)
        return True

    def add(self, finding: Finding) -> None:
        if finding not in self._findings:
            self._findings.append(finding)

    def conclude(self, result: Result) -> Result:
        kernels = self._kernels
        verdict = kernels.conclude(self._findings, self._progress) if kernels else None
        worker = self._workers[DEVICE]
        stats = self._tally.stats(self._sanitizer, self._omitted, worker.calibration.count)
        unchecked = [*self.unchecked, *unsettled_states(self._scenario.config, self._layout)]
        if not (stats.steps or self._findings or self.unchecked):
            unchecked.append(NO_STEP if stats.requests_total else NO_REQUESTS)
        if verdict:
            unchecked += left_unchecked(verdict, self._findings)
        unjudged = blind_spots(self._scenario.config, self._layout, worker.rewinds)
        return replace(
            result,
            status=Status.FINDINGS if self._findings else Status.CLEAN,
            groups=tuple(map(describe, self._layout.groups, self._layout.storage)),
            findings=tuple(self._findings),
            stats=stats,
            paths=self._tally.paths(self._sanitizer, self._scenario.transfer),
            not_checked=(*self.not_checked, *unjudged),
            stopped_at=self._stopped_at,
            cross_check=verdict,
        ).with_unchecked(*unchecked)

    def _worker_for(self, pool: str, layout: Layout, plain: bool) -> Worker:
        overlapping = self._scenario.config.async_scheduling and pool == DEVICE
        if plain:
            return Worker(layout, overlapping, self._judge, self._sanitizer)
        return Worker(layout, overlapping, partial(self._observe, pool))

    def _execute(self, step: Step) -> None:
        worker = self._workers[step.pool]
        # The free queue may date from before a stalled request gave up its blocks.
        outdated = step.stalled and worker.has_tables(step.stalled[0])
        worker.execute(step)
        if self._reported and not self._races:  # A transfer can outlive its request.
            for request in (*step.finished, *step.aborted):
                self._reported.pop(request.index, None)
        if step.pool == DEVICE:
            self._tally.count(step)
        if step.tokens > self._surely_fits and self._checks_limits:
            self._check_limits(step)
        if not outdated:
            self._check_books(step)
        if step.stalled and self._has_room():
            request, reason = step.stalled
            message = f"{request.id} can never finish: {reason}"
            stall = Finding(kind="stall", step=step.index, request=request.id, message=message)
            self._findings.append(_in_pool(step.pool, stall))

    def _check_limits(self, step: Step) -> None:
        """A worker sizes its arrays at start-up, by these two limits. This reports once."""
        config, rows = self._scenario.config, step.tokens
        for row in step.rows:
            rows -= row.tokens - 1  # An implicit row has one token.
        if rows > config.max_num_seqs:
            what, room = (
                f"{rows:,} requests",
                f"max_num_seqs = {config.max_num_seqs:,} block tables",
            )
        elif step.tokens > (budget := config.max_num_batched_tokens):
            what, room = f"{step.tokens:,} tokens", f"max_num_batched_tokens = {budget:,} slots"
        else:
            return
        self._checks_limits = False
        if self._has_room():
            message = f"the batch has {what}, but the worker has room for {room}"
            self._findings.append(Finding(kind="index-overflow", step=step.index, message=message))

    def _check_books(self, step: Step) -> None:
        if self._kernels and step.free_queue is not None:
            in_flight = self._books.in_flight(step)
            self._kernels.observe_free_queue(step.pool, step.index, step.free_queue, in_flight)
        finding = self._books.check(step, self._pools[step.pool].sanitizer)
        if finding and self._has_room():
            self._findings.append(_in_pool(step.pool, finding))

    def _judge(self, op: Op) -> None:
        """`_observe`, for one pool that nobody else watches."""
        if fault := self._sanitizer.apply(op):
            self._report(DEVICE, fault)

    def _observe(self, pool: str, op: Op) -> None:
        race = self._races.apply(pool, op) if self._races else None
        if race:
            self._report_race(race)
        if isinstance(op, Transfer):
            pool, source = op.destination_pool, self._pools[op.source_pool].sanitizer
            fault = self._pools[pool].sanitizer.receive(op, source)
        else:
            fault = self._pools[pool].sanitizer.apply(op)
        is_new = fault is not None and self._report(pool, fault)
        if self._kernels:
            self._kernels.observe(pool, op, fault, is_new, race)
        if self._watcher:
            self._watcher.op(pool, op)

    def _report(self, pool: str, fault: Fault) -> bool:
        """A damaged request reads wrongly in step after step; once is enough to say so."""
        op = fault.op
        if isinstance(op, Zero | Copy):
            is_new = self._is_new(None, fault.kind, type(op))
        else:
            reader = None if fault.miscoding else op.request.index  # A codec is everyone's.
            is_new = self._is_new(reader, fault.kind, op.group)
        if is_new and self._has_room():
            self._findings.append(_in_pool(pool, tell(fault, self._pools[pool].sanitizer)))
        return is_new

    def _report_race(self, race: Race) -> None:
        pool = self._pools[race.later.pool]
        transfer = race.later.op if isinstance(race.later.op, Transfer) else race.earlier.op
        assert isinstance(transfer, Transfer)
        if self._is_new(transfer.request.index, "race") and self._has_room():
            sizes = [group.block_size for group in pool.groups]
            finding = tell_race(race, pool.sanitizer.ownership, sizes)
            self._findings.append(_in_pool(race.later.pool, finding))

    def _is_new(self, request: int | None, *subject: object) -> bool:
        self.faults += 1
        reported = self._reported.setdefault(request, set())
        is_new = subject not in reported
        reported.add(subject)
        return is_new

    def _has_room(self) -> bool:
        self._omitted += len(self._findings) >= MAX_FINDINGS
        return len(self._findings) < MAX_FINDINGS


def _in_pool(pool: str, finding: Finding) -> Finding:
    if pool == DEVICE:
        return finding
    return replace(finding, pool=pool, message=f"in the {pool} pool, {finding.message}")
