"""Count what a run did, and which dangerous paths it reached."""

from collections import Counter
from collections.abc import Callable
from itertools import takewhile
from typing import Any, Protocol

from sim.caches.groups import Ring
from sim.result import Stats
from sim.sanitizer import Sanitizer
from sim.trace import events
from sim.trace.events import Cause, Event, Start, Tier
from sim.trace.request import Request


class Source(Protocol):
    """The requests come from here."""

    total: int
    too_long: int
    empty: int


class Tally:
    """It counts what happens in the server's own pool."""

    def __init__(self, start: Start, source: Source) -> None:
        self._own, self._source = start.pools[0], source
        self._hosts = {pool.name for pool in start.pools if pool.tier is Tier.HOST}
        self._counts: Counter[str] = Counter()
        """It has the fields of `Stats`, and the paths, that are plain sums."""
        self._steps = self._tokens = self._block_steps = self._peak_blocks = self._ended = 0
        self._running: dict[Request, None] = {}
        """These are in the order of their admission."""
        self._resuming: set[Request] = set()
        self._prefilling: set[Request] = set()
        self._loading: set[Request] = set()
        self._failing: set[Request] = set()
        self._victims: list[Request] = []
        self.lengths: Counter[int] = Counter()
        """It counts the finished requests by the length at which they would have stopped."""
        self.crashed = self._is_drained = False
        counters: dict[type[Event], Callable[[Any], None]] = {
            events.Admit: self._admit,
            events.Row: self._row,
            events.Preempt: self._preempt,
            events.Finish: self._finish,
            events.Stall: self._finish,
            events.EndStep: self._end_step,
            events.Zero: self._zero,
            events.Free: self._free,
            events.Evict: self._evict,
            events.FreeQueue: self._free_queue,
            events.DecodeRun: self._decode_run,
            events.Transfer: self._transfer,
            events.Crash: self._crash,
        }
        if len(start.pools) > 1:
            counters = {kind: self._in_own_pool(count) for kind, count in counters.items()}
        counters[events.Copy] = self._copy
        self.counters = counters

    @property
    def requests_done(self) -> int:
        return self._ended + self._source.too_long + self._source.empty

    def stats(self, sanitizer: Sanitizer) -> Stats:
        memory, groups, counts = sanitizer.memories[self._own.name], self._own.groups, self._counts
        block_bytes = max(group.page_bytes * group.layers for group in groups)
        return Stats(
            steps=self._steps,
            requests_finished=self.lengths.total(),
            tokens_scheduled=self._tokens,
            preemptions=counts["preemption"],
            pages_zeroed=counts["zeroed"],
            requests_total=self._source.total,
            requests_aborted=counts["abort"],
            requests_too_long=self._source.too_long,
            requests_empty=self._source.empty,
            prompt_tokens=counts["prompt"],
            prefix_hit_tokens=counts["hit"],
            prefix_hit_rate=round(counts["hit"] / max(1, counts["prompt"]), 6),
            drafts_proposed=counts["drafts"],
            drafts_rejected=counts["draft-rejected"],
            pool_blocks=self._own.num_blocks - 1,
            peak_blocks_used=self._peak_blocks,
            mean_blocks_used=round(self._block_steps / max(1, self._steps), 2),
            slots_written=memory.slots_written,
            slots_read=memory.reads.slots_read,
            findings_omitted=sanitizer.omitted,
            bytes_zeroed=counts["zeroed"] * block_bytes,
            ring_slots=sum(group.block_size for group in groups if isinstance(group, Ring)),
            tokens_loaded=counts["loaded"],
        )

    def paths(self, sanitizer: Sanitizer) -> dict[str, int]:
        """Return the paths that were reached."""
        memory, groups = sanitizer.memories[self._own.name], self._own.groups
        paths = Counter({name: count for name, count in self._counts.items() if name in _PATHS})
        for new, counts in enumerate(memory.ownership.handovers):
            for old, count in enumerate(counts):
                paths["page-reused"] += count
                paths["page-changed-group"] += count * (old != new)
                paths["page-changed-format"] += count * (groups[old].dtype != groups[new].dtype)
        paths["leftovers-loaded"] = memory.reads.leftovers_loaded
        # An engine may tell of one load twice, with the admission and with a Transfer.
        paths["load"] = max(paths["load"], self._counts["transfer-in"])
        paths["ring-wrap"] = memory.ring_wraps
        paths["same-step-hit"] = memory.shared_while_written
        return dict(+paths)

    def _in_own_pool(self, count: Callable[[Any], None]) -> Callable[[Any], None]:
        return lambda event: count(event) if event.pool == self._own.name else None

    def _admit(self, event: events.Admit) -> None:
        request, counts = event.request, self._counts
        counts["prefix-hit"] += event.hit > 0
        if event.loading:
            self._loading.add(request)
            counts.update({"load": 1, "loaded": event.loading})
        else:
            self._running[request] = None
        if request in self._resuming:
            self._resuming.remove(request)
            counts["hit-after-preemption"] += event.hit > 0
        else:
            counts["prompt"] += request.prompt_length
            counts["hit"] += event.hit

    def _row(self, row: events.Row) -> None:
        if row.request in self._loading:
            self._count_victims()
            self._loading.remove(row.request)
            self._running[row.request] = None
        if not row.samples:
            self._counts["chunked-prefill"] += 1
            self._prefilling.add(row.request)
        else:
            self._prefilling.discard(row.request)
        if row.drafts:
            self._drafts(row.drafts, (row.accepted,))

    def _decode_run(self, run: events.DecodeRun) -> None:
        if self._prefilling:
            self._prefilling.discard(run.request)
        if run.drafts and run.tables[0] is not None:
            self._drafts(run.drafts, run.accepted)

    def _drafts(self, drafts: int, accepted: tuple[int, ...]) -> None:
        self._counts["drafts"] += drafts * len(accepted)
        self._counts["draft-rejected"] += drafts * len(accepted) - sum(accepted)
        self._counts["full-rejection"] += accepted.count(0)

    def _preempt(self, event: events.Preempt) -> None:
        request = event.request
        self._resuming.add(request)
        self._loading.discard(request)
        if not event.load_failed:
            self._victims += [request] * (request in self._running)
            self._counts["preemption"] += 1
            self._counts["mid-prefill-preemption"] += request in self._prefilling
            self._prefilling.discard(request)

    def _finish(self, event: events.Finish | events.Stall) -> None:
        request = event.request
        self._ended += 1
        if isinstance(event, events.Finish) and event.cause is Cause.ABORTED:
            self._counts.update({"abort": 1, "abort-during-load": request in self._loading})
        elif isinstance(event, events.Finish):
            self.lengths[request.full_length] += 1
        if self._victims:
            self._count_victims()
        self._running.pop(request, None)
        for requests in (self._resuming, self._prefilling, self._loading):
            requests.discard(request)

    def _end_step(self, event: events.EndStep) -> None:
        if event.tokens:
            self._steps += 1
            self._tokens += event.tokens
            self._block_steps += event.blocks_in_use
            if event.blocks_in_use > self._peak_blocks:
                self._peak_blocks = event.blocks_in_use
        if self._victims:
            self._count_victims()

    def _count_victims(self) -> None:
        """Rows are scheduled in admission order, so a victim ahead of a survivor had one."""
        behind = set(takewhile(self._victims.__contains__, reversed(self._running)))
        while self._victims:
            victim = self._victims.pop()
            self._counts["mid-batch-preemption"] += victim not in behind
            self._running.pop(victim, None)

    def _zero(self, event: events.Zero) -> None:
        if len(event.blocks) < self._own.num_blocks:  # Start-up may clear the whole pool.
            self._counts["zeroed"] += len(event.blocks)

    def _free(self, event: events.Free) -> None:
        if event.cause is Cause.WINDOW:
            self._counts["window-release"] += len(event.blocks)

    def _evict(self, event: events.Evict) -> None:
        if not self._is_drained:  # After that, an engine may be emptied to look for leaks.
            self._counts["eviction"] += len(event.blocks)

    def _free_queue(self, event: events.FreeQueue) -> None:
        self._is_drained = event.drained

    def _copy(self, copy: events.Copy) -> None:
        self._counts["offload"] += copy.pool in self._hosts
        if copy.failed and copy.request and copy.request not in self._failing:
            self._failing = {copy.request}  # A load is one copy for each group.
            self._counts["failed-load"] += 1

    def _transfer(self, transfer: events.Transfer) -> None:
        self._counts["offload"] += bool(transfer.reads)
        if transfer.writes:
            self._counts.update({"transfer-in": 1, "failed-load": int(transfer.failed)})

    def _crash(self, event: events.Crash) -> None:
        self.crashed = True


_PATHS = {
    *("window-release", "draft-rejected", "full-rejection", "prefix-hit", "eviction"),
    *("chunked-prefill", "preemption", "mid-batch-preemption", "mid-prefill-preemption"),
    *("hit-after-preemption", "abort", "load", "failed-load", "abort-during-load", "offload"),
}
