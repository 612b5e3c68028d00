"""A forward pass: the addresses at which each group's layers store and load for a batch of rows.

Group by group, all rows write and then all rows read, but ring and Mamba groups read first.

With blocks of `b`, a Mamba row that ends at `e` with `d` drafts writes the state after `e - d + j`
tokens to column `(e - 1) // b + j`, for `j` from 0 to `d`. The next row reads the last accepted
one, and a row admitted at `c` reads column `(c - 1) // b`. In align mode, an accepted state on a
block boundary also goes to the block that ends there.
"""

from collections.abc import Iterator
from functools import lru_cache

from sim.caches.codecs import Codec, Codecs
from sim.caches.groups import Blocks, Group, Mamba
from sim.engines.layout import Layout
from sim.engines.worker.calibration import Calibration
from sim.engines.worker.dummy_runs import Origin
from sim.engines.worker.state import RequestState
from sim.trace.events import Event, Read, Row, Write
from sim.trace.request import Request

Batch = list[tuple[RequestState, Row]]


class Forward:
    def __init__(self, layout: Layout, calibration: Calibration) -> None:
        self._layout, self._policies, self._calibration = layout, layout.policies, calibration

    def run(self, origin: Origin, batch: Batch, common: tuple[list[int], ...]) -> Iterator[Event]:
        """`common` has each group's blocks for cascade attention, or is empty."""
        for index, group in enumerate(self._layout.groups):
            if group.is_attention:
                yield from self._attend(
                    origin, index, batch, tuple(common[index] if common else ())
                )
            elif not isinstance(group, Mamba):
                yield from self._compress(origin, index, batch)
            elif index not in self._layout.unsettled:
                yield from self._recur(origin, index, batch)

    def _attend(self, origin: Origin, index: int, batch: Batch, common: Blocks) -> Iterator[Event]:
        """All rows write before any reads, so a hit on a block of the same step is sound."""
        group, policies, calibration = self._layout.groups[index], self._policies, self._calibration
        for state, row in batch:
            address = policies.slot_mapping(group, tuple(state.tables[index]), row.start, row.stop)
            yield Write(*_about(origin, row, index), *address, calibration.written[index])
        if common:  # The shared part ends before the earliest row.
            earliest = min(row.start for _, row in batch) if len(batch) > 1 else 0
            common = common[: earliest // group.block_size]
        for shared in (False, True) if group.shared_layers else (False,):
            for state, row in batch:
                prefill, codecs = row.stop - row.start > 1 + row.drafts, calibration.read[index]
                table = policies.device_table(
                    tuple(state.tables[index]), state.on_device.get(index)
                )
                state.on_device[index] = table
                address = group.read_address(common + table[len(common) :], row.start)
                codecs = codecs if policies.read_scales(shared, prefill) else _unscaled(codecs)
                length, tile = (
                    policies.sequence_length(row.stop, prefill),
                    self._layout.tiles[index],
                )
                yield Read(*_about(origin, row, index), *address, codecs, length, tile)
        if group.drafter:
            yield from self._draft(origin, index, group, batch)

    def _draft(self, origin: Origin, index: int, group: Group, batch: Batch) -> Iterator[Event]:
        """The drafter stores its guesses right after the last accepted token."""
        layout, codecs = self._layout, self._calibration.written[index]
        for state, _ in batch:
            start, stop = (
                state.position,
                min(state.position + layout.draft_slots, layout.max_model_len),
            )
            if stop > start:
                address = group.write_address(tuple(state.tables[index]), start, stop)
                yield Write(*origin, state.request, index, start, stop, start, *address, codecs)

    def _compress(self, origin: Origin, index: int, batch: Batch) -> Iterator[Event]:
        ring = self._layout.groups[index]
        for state, row in batch:
            address = ring.read_address(tuple(state.tables[index]), row.start)
            yield Read(*_about(origin, row, index), *address, (), row.start)
        for state, row in batch:
            address = ring.write_address(tuple(state.tables[index]), row.start, row.stop)
            yield Write(*_about(origin, row, index), *address, ())

    def _recur(self, origin: Origin, index: int, batch: Batch) -> Iterator[Event]:
        """A row with drafts stores the state after each of them, in consecutive columns."""
        group, policies = self._layout.groups[index], self._policies
        size = group.block_size
        for state, row in batch:
            if policies.state_start(row.start, row.stop - row.start):
                column = state.state_columns.get(index, ((row.start or row.stop) - 1) // size)
                address = (
                    group.first_needed(row.start),
                    tuple(state.tables[index][column : column + 1]),
                )
                yield Read(*_about(origin, row, index), *address, (), row.start)
            elif row.start:
                yield Read(*_about(origin, row, index), row.start - 1, (), (), 0)
        for state, row in batch:
            table, column, first = (
                tuple(state.tables[index]),
                (row.stop - 1) // size,
                row.stop - row.drafts,
            )
            blocks = table[column : column + 1 + row.drafts]
            yield Write(*_about(origin, row, index), first - 1, blocks, ())
            state.state_columns[index] = policies.state_index(column, row.accepted)
            boundary = state.position - state.position % size
            if group.aligned and row.drafts and boundary >= first:
                # An accepted state on a boundary also goes to the block that ends there.
                address = group.write_address(table, row.start, boundary)
                yield Write(
                    *origin, row.request, index, row.start, boundary, boundary, *address, ()
                )


def _about(
    origin: Origin, row: Row, index: int
) -> tuple[int, str, str, Request, int, int, int, int]:
    """Return the fields of an access that come before its address."""
    return *origin, row.request, index, row.start, row.stop, row.stop - row.drafts + row.accepted


@lru_cache(maxsize=64)
def _unscaled(codecs: Codecs) -> Codecs:
    return tuple(Codec(codec.dtype) for codec in codecs)
