"""Count what a run did, and which dangerous paths it reached."""

from itertools import takewhile
from typing import Protocol

from sim.config.schema import Config
from sim.config.transfer import TransferSpec
from sim.engines.step import Row, Step, Traffic
from sim.result import Stats
from sim.sanitizer.sanitizer import Sanitizer
from sim.trace.ops import HOST
from sim.trace.request import Request


class Source(Protocol):
    """Where the requests come from."""

    total: int
    too_long: int
    empty: int


class Tally:
    def __init__(self, config: Config, source: Source) -> None:
        self._config = config
        self._source = source
        self._resuming: set[Request] = set()
        self._steps = self._tokens = self._block_steps = self._peak_blocks = 0
        self._finished = self._aborted = self._stalled = self._cut_short = 0
        self._preemptions = self._zeroed = self._evictions = self._dropped = 0
        self._prompt_tokens = self._hit_tokens = self._hits = self._chunks = 0
        self._drafts = self._rejected = self._full_rejections = 0
        self._running: dict[Request, None] = {}
        """In admission order."""
        self._prefilling: set[Request] = set()
        self._mid_batch = self._mid_prefill = self._resumed_hits = 0
        self._sees_evictions = False
        self._loading: set[Request] = set()
        self._loads = self._loaded_tokens = self._failed_loads = self._aborted_loads = 0
        self._stores = self._checkpoints = 0

    @property
    def requests_done(self) -> int:
        skipped = self._source.too_long + self._source.empty
        return self._finished + self._aborted + self._stalled + skipped

    def count(self, step: Step) -> None:
        if step.tokens:
            self._steps += 1
            self._tokens += step.tokens
            self._block_steps += step.blocks_in_use
            if step.blocks_in_use > self._peak_blocks:
                self._peak_blocks = step.blocks_in_use
        self._zeroed += len(step.zero)
        self._checkpoints += len(step.checkpoints)
        if step.evictions is not None:
            self._sees_evictions = True
            self._evictions += step.evictions
        for drop in step.drops:
            self._dropped += drop.stop - drop.start
        if step.preempted or step.aborted:
            self._count_departures(step)
        if step.traffic:
            self._count_traffic(step.traffic, step.aborted)
        for row in step.rows:
            if row.admitted or row.drafts or not row.samples:
                self._count_row(row)
            if self._prefilling and row.samples:
                self._prefilling.discard(row.request)
        if step.finished or step.stalled:
            self._count_ends(step)

    def stats(self, sanitizer: Sanitizer, findings_omitted: int, calibrations: int) -> Stats:
        groups = sanitizer.groups
        block_bytes = max(group.page_bytes * group.layers for group in groups)
        return Stats(
            steps=self._steps,
            requests_finished=self._finished,
            tokens_scheduled=self._tokens,
            preemptions=self._preemptions,
            pages_zeroed=self._zeroed,
            requests_total=self._source.total,
            requests_aborted=self._aborted,
            requests_too_long=self._source.too_long,
            requests_empty=self._source.empty,
            requests_cut_short=self._cut_short,
            prompt_tokens=self._prompt_tokens,
            prefix_hit_tokens=self._hit_tokens,
            prefix_hit_rate=round(self._hit_tokens / max(1, self._prompt_tokens), 6),
            drafts_proposed=self._drafts,
            drafts_rejected=self._rejected,
            pool_blocks=self._config.num_blocks - 1,
            peak_blocks_used=self._peak_blocks,
            mean_blocks_used=round(self._block_steps / max(1, self._steps), 2),
            slots_written=sanitizer.slots_written,
            slots_read=sanitizer.slots_read,
            findings_omitted=findings_omitted,
            bytes_zeroed=self._zeroed * block_bytes,
            ring_slots=sum(group.block_size for group in groups if group.kind == "ring"),
            calibrations=calibrations,
            tokens_loaded=self._loaded_tokens,
        )

    def paths(self, sanitizer: Sanitizer, transfer: TransferSpec | None) -> dict[str, int]:
        """Paths that this configuration cannot reach are left out."""
        config, groups = self._config, sanitizer.groups
        handovers = [
            ((old, new), count)
            for new, counts in enumerate(sanitizer.ownership.handovers)
            for old, count in enumerate(counts)
        ]
        new_group = sum(count for (old, new), count in handovers if old != new)
        new_format = sum(
            count for (old, new), count in handovers if groups[old].dtype != groups[new].dtype
        )
        kinds = {group.kind for group in groups}
        table = [
            ("page-reused", True, sum(count for _, count in handovers)),
            ("page-changed-group", len(groups) > 1, new_group),
            ("page-changed-format", len({group.dtype for group in groups}) > 1, new_format),
            ("leftovers-loaded", kinds - {"ring", "mamba"}, sanitizer.reads.leftovers_loaded),
            ("window-release", kinds & {"sliding", "chunked_local"}, self._dropped),
            ("ring-wrap", "ring" in kinds, sanitizer.ring_wraps),
            ("draft-rejected", config.max_drafts, self._rejected),
            ("full-rejection", config.max_drafts, self._full_rejections),
            ("prefix-hit", config.prefix_caching, self._hits),
            ("same-step-hit", config.prefix_caching, sanitizer.shared_while_written),
            ("eviction", config.prefix_caching and self._sees_evictions, self._evictions),
            ("chunked-prefill", config.chunked_prefill, self._chunks),
            ("prefill-checkpoint", any(g.checkpoint_alignment for g in groups), self._checkpoints),
            ("preemption", True, self._preemptions),
            ("mid-batch-preemption", config.policy == "priority", self._mid_batch),
            ("mid-prefill-preemption", config.chunked_prefill, self._mid_prefill),
            ("hit-after-preemption", config.prefix_caching, self._resumed_hits),
            ("abort", True, self._aborted),
            ("model-length", True, self._cut_short),
            ("load", transfer, self._loads),
            ("failed-load", transfer, self._failed_loads),
            ("abort-during-load", transfer, self._aborted_loads),
            ("offload", transfer and transfer.source == HOST, self._stores),
        ]
        return {name: count for name, reachable, count in table if reachable or count}

    def _count_row(self, row: Row) -> None:
        if not row.samples:
            self._chunks += 1
            self._prefilling.add(row.request)
        self._drafts += row.drafts
        self._rejected += row.drafts - row.accepted
        self._full_rejections += row.drafts > 0 and not row.accepted
        if row.admitted:
            self._running[row.request] = None
            self._count_admission(row.request, row.computed)

    def _count_admission(self, request: Request, hit: int) -> None:
        self._hits += hit > 0
        if request in self._resuming:
            self._resumed_hits += hit > 0
            self._resuming.remove(request)
        else:
            self._prompt_tokens += request.prompt_length
            self._hit_tokens += hit

    def _count_traffic(self, traffic: Traffic, aborted: list[Request]) -> None:
        self._aborted_loads += len(self._loading.intersection(aborted))
        self._loading.difference_update(aborted, traffic.loaded, traffic.failed)
        self._running.update(dict.fromkeys(traffic.loaded))
        self._resuming.update(traffic.failed)
        self._failed_loads += len({one.request for one in traffic.landed if one.failed})
        self._stores += sum(one.destination_pool == HOST for one in traffic.issued)
        self._loads += len(traffic.reserved)
        for reservation in traffic.reserved:
            self._loading.add(reservation.request)
            self._loaded_tokens += reservation.upto - reservation.hit
            self._count_admission(reservation.request, reservation.hit)

    def _count_departures(self, step: Step) -> None:
        """Rows are scheduled in admission order, so a victim ahead of a survivor had one."""
        self._preemptions += len(step.preempted)
        self._aborted += len(step.aborted)
        gone = {*step.preempted, *step.aborted}
        behind = set(takewhile(gone.__contains__, reversed(self._running)))
        self._mid_batch += sum(victim not in behind for victim in step.preempted)
        self._mid_prefill += len(self._prefilling.intersection(step.preempted))
        self._prefilling -= gone
        for request in gone:
            self._running.pop(request, None)
        self._resuming.update(step.preempted)
        self._resuming.difference_update(step.aborted)

    def _count_ends(self, step: Step) -> None:
        self._finished += len(step.finished)
        self._stalled += step.stalled is not None
        for request in (*step.finished, *(step.stalled or ())[:1]):
            self._running.pop(request, None)
            self._resuming.discard(request)
            self._prefilling.discard(request)
        for request in step.finished:
            self._cut_short += request.full_length > self._config.max_model_len
