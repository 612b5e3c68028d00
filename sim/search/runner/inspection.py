"""Give a stream of events to the sanitizer and the cross-check, and gather a Result."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from sim.caches.groups import Group
from sim.result import GroupLayout, Result
from sim.sanitizer import Sanitizer
from sim.search.runner.tally import Source, Tally
from sim.status import Status
from sim.trace.events import Event, Start

if TYPE_CHECKING:
    from sim.replay.device import Target

Progress = Callable[[str, int, int], None]
"""It takes the name of a stage, how much of it is done, and its total."""


class Watcher(Protocol):
    """It sees every event once that is judged."""

    row_by_row: bool
    """While it is set, the watcher wants every row in its own step, and the free queue's ends."""
    may_ask_later: bool
    """It may set `row_by_row` again once it has cleared it."""

    def start(self, start: Start, sanitizer: Sanitizer) -> None: ...

    def see(self, event: Event) -> None: ...


class Inspection:
    def __init__(
        self,
        start: Start,
        source: Source,
        *,
        target: "Target | None" = None,
        seed: int = 0,
        progress: Progress | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        if progress is not None and not callable(progress):
            raise TypeError("progress must be a function of (stage, done, total), or None")
        self._start, self._source = start, source
        self._progress, self._watcher = progress, watcher
        self.sanitizer = Sanitizer(start)
        self.tally = Tally(start, source)
        self._kernels = None
        if target:
            from sim.replay.check import KernelCheck  # It imports torch, which a plain run spares.

            self._kernels = KernelCheck(start, target, seed)
        self._stopped_at: int | None = None
        self._stopped_at_start_up = bool(self.sanitizer.findings)

    def replay(self, steps: Iterable[list[Event]], keep_going: bool) -> bool:
        """Judge the events of each step in turn, and return whether that went on to the end."""
        sanitizer, tally, kernels, watcher = (
            self.sanitizer,
            self.tally,
            self._kernels,
            self._watcher,
        )
        if watcher:
            watcher.start(self._start, sanitizer)
        if self._stopped_at_start_up:
            return False
        apply, counters, done = sanitizer.apply, tally.counters, 0
        for events in steps:
            for event in events:
                faults = apply(event)
                if count := counters.get(type(event)):
                    count(event)
                if kernels:
                    kernels.observe(event, faults)
                if watcher:
                    watcher.see(event)
            if sanitizer.findings and not keep_going:
                if tally.requests_done < self._source.total and not tally.crashed:
                    self._stopped_at = events[-1].step
                return False
            if self._progress and done != (done := tally.requests_done):
                self._progress("requests", done, self._source.total)
        return not tally.crashed

    def conclude(self, result: Result) -> Result:
        findings, unseen = tuple(self.sanitizer.findings), result.not_checked
        if self._stopped_at_start_up:
            unseen = ("every request: the run stopped at start-up", *unseen)
        result = replace(
            result,
            status=Status.FINDINGS if findings else Status.CLEAN,
            groups=tuple(map(describe, self._start.pools[0].groups)),
            findings=findings,
            stats=self.tally.stats(self.sanitizer),
            paths=self.tally.paths(self.sanitizer),
            not_checked=unseen,
            stopped_at=self._stopped_at,
        )
        return self._kernels.conclude(result, self._progress) if self._kernels else result


def describe(group: Group) -> GroupLayout:
    indexers = [cache.asked.dtype for cache in group.caches if cache.indexer]
    return GroupLayout(
        kind=str(group.kind),
        block_size=group.block_size,
        dtype=group.dtype,
        layers=group.layers,
        kernel_block_size=group.kernel_block_size,
        window=group.window or None,
        chunk=group.chunk or None,
        mla=group.mla,
        indexer_dtype=indexers[-1] if indexers else None,
        page_bytes=group.page_bytes or None,
    )
