"""A forward pass, as Ops: what each group's layers store and load for a batch of rows."""

from collections.abc import Callable
from functools import lru_cache

from sim.caches.codecs import Codec, Codecs
from sim.caches.groups import Group
from sim.engines.layout import Layout
from sim.engines.worker.calibration import Calibration
from sim.engines.worker.lane import Span
from sim.trace.ops import NO_STATE, Op, Read, StateRead, StateWrite, Write


class Forward:
    def __init__(
        self, layout: Layout, calibration: Calibration, send: Callable[[Op], None]
    ) -> None:
        self._layout, self._calibration, self._send = layout, calibration, send
        self._groups = list(enumerate(zip(layout.groups, layout.granules, strict=True)))
        self.common_blocks: tuple[list[int], ...] = ()
        """As in the Step whose rows come next."""

    def run(self, spans: list[Span], attending: list[Span], first: int, last: int) -> None:
        """`first` to `last` are the steps of these rows. Only `attending` go to attention."""
        for index, (group, granule) in self._groups:
            if group.kind == "mamba":
                if index not in self._layout.unsettled:
                    self._recur(index, group, spans, first, last)
            elif group.kind == "ring":
                self._read(index, granule, spans, first, last)
                self._write(index, spans, first, last)
            elif self._layout.quiet:
                self._write(index, attending, first, last)
                self._read(index, granule, attending, first, last)
            else:
                self._write(index, attending, first, last)
                self._attend(index, group, granule, attending, first)

    def _write(self, index: int, spans: list[Span], first: int, last: int) -> None:
        send, codecs = self._send, self._calibration.written[index]
        for lane, start, stop, kept, _ in spans:
            send(
                Write(
                    first, lane.request, index, lane.views[index], start, stop, kept, last, codecs
                )
            )

    def _read(self, index: int, granule: int, spans: list[Span], first: int, last: int) -> None:
        send, codecs = self._send, self._calibration.read[index]
        for lane, start, stop, kept, _ in spans:
            who, table = lane.request, lane.views[index]
            send(Read(first, who, index, table, start, stop, kept, last, codecs, granule))

    def _attend(self, index: int, group: Group, granule: int, spans: list[Span], now: int) -> None:
        """`_read`, with all that a layout that is not quiet can add to it."""
        scaled, common = self._calibration.read[index], self._common(index, group, spans)
        for shared in (False, True) if group.shared_layers else (False,):
            for lane, start, stop, kept, drafts in spans:
                table = lane.views[index]
                if table[: len(common)] != common:
                    table = common + table[len(common) :]
                prefill = stop - start > 1 + drafts
                has_scales = self._layout.policies.read_scales(shared, prefill)
                codecs = scaled if has_scales else _unscaled(scaled)
                self._send(
                    Read(now, lane.request, index, table, start, stop, kept, now, codecs, granule)
                )
        if group.drafter:
            self._draft(index, spans, now)

    def _common(self, index: int, group: Group, spans: list[Span]) -> list[int]:
        """The shared part ends before the earliest row."""
        if not self.common_blocks or len(spans) < 2:
            return []
        return self.common_blocks[index][: min(span[1] for span in spans) // group.block_size]

    def _draft(self, index: int, spans: list[Span], now: int) -> None:
        """The drafter stores its guesses right after the last accepted token."""
        codecs, layout = self._calibration.written[index], self._layout
        for lane, _, _, kept, _ in spans:
            stop = min(kept + layout.draft_slots, layout.max_model_len)
            if stop > kept:
                table = lane.views[index]
                self._send(Write(now, lane.request, index, table, kept, stop, kept, now, codecs))

    def _recur(self, index: int, group: Group, spans: list[Span], first: int, last: int) -> None:
        size, loads_state = group.block_size, self._layout.policies.state_start
        for lane, start, stop, kept, _ in spans:
            column = NO_STATE
            if loads_state(start, stop - start):
                column = lane.state_columns.get(index, ((start or stop) - 1) // size)
            if start or column != NO_STATE:
                row = first, lane.request, index, lane.views[index], start
                self._send(StateRead(*row, stop, kept, last, (), column))
        for lane, start, stop, kept, drafts in spans:
            column, boundary = (stop - 1) // size, kept - kept % size
            row = first, lane.request, index, lane.views[index], start
            self._send(StateWrite(*row, stop, kept, last, (), column, drafts))
            lane.state_columns[index] = column + kept - (stop - drafts)
            if group.aligned and drafts and boundary >= stop - drafts:
                # An accepted state on a boundary also goes to the block that ends there.
                self._send(StateWrite(*row, boundary, boundary, last, (), boundary // size - 1, 0))


@lru_cache(maxsize=64)
def _unscaled(codecs: Codecs) -> Codecs:
    return tuple(Codec(codec.dtype) for codec in codecs)
