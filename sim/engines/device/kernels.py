"""These stand in for the kernels that store into a cache and read from it.

They do no arithmetic. They follow the addresses that they are handed, and tell of them as events.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sim.caches.groups import NULL_BLOCK, Blocks, ceil_div, round_up
from sim.engines.device.batch import Batch, Span
from sim.engines.device.layer import Layer
from sim.engines.device.log import Log
from sim.engines.device.tags import ZEROS, Computed
from sim.trace.events import NO_COLUMN, Allocate, Cause, Content, Free, Load, Read, Write
from sim.trace.request import Request

CONVOLUTION_INPUTS = 2
"""The stand-in's convolution reads so many inputs before the current one."""


class Attended(NamedTuple):
    """Tokens `first` to `end` are the last of `length` keys, which lie in these pages."""

    first: int
    end: int
    length: int
    pages: Sequence[int]
    sources: tuple[str | None, str | None] | None = None
    """These made its pages and its length, if not those that made the call's."""


class Recurrence(NamedTuple):
    """Tokens `first` to `end` go through a Mamba layer, whose states lie in these blocks."""

    first: int
    end: int
    blocks: Sequence[int]
    has_state: bool
    accepted: int | None = None
    """The last row kept so many tokens. With this, a state is stored after every token."""


class Pooled(NamedTuple):
    """This token closes a group of keys. It takes itself for `position`, in this block's ring."""

    token: int
    position: int
    block: int


class Checkpoint(NamedTuple):
    """A prefill also leaves the state that it had before token `end` in this block."""

    end: int
    block: int
    inputs: range
    """The convolution's inputs go there too, and are the last of these tokens."""


class Kernels:
    """They work on one batch, on one stream."""

    def __init__(self, log: Log, stream: str, batch: Batch) -> None:
        self._log, self._stream, self.batch = log, stream, batch

    def store(
        self, layer: Layer, slot_mapping: Sequence[int], source: str | None, first: int = 0
    ) -> None:
        """Store the tokens from number `first` on. A negative slot is skipped."""
        self.tell_of_stores(layer, slot_mapping, source, first)
        self.store_tags(layer, slot_mapping, first)

    def tell_of_stores(
        self, layer: Layer, slot_mapping: Sequence[int], source: str | None, first: int = 0
    ) -> None:
        size, batch = layer.page_size, self.batch
        for span in batch.spans(first, first + len(slot_mapping)):
            slots = slot_mapping[span.first - first : span.end - first]
            for place, end, pages in _runs(slots, size):
                run = span.cut(span.first + place, span.first + end)
                address = run.start - slots[place] % size, layer.numbered(pages)
                write = Write(
                    *self._about(layer, run), *address, layer.codecs, layer.unit, source=source
                )
                self._log.events.append(write)

    def store_tags(self, layer: Layer, slot_mapping: Sequence[int], first: int = 0) -> None:
        size, batch = layer.page_size, self.batch
        mapping = np.array(slot_mapping[: len(batch.tags) - first], np.int64)
        (tokens,) = ((mapping >= 0) & (mapping < len(layer.parts[0].live) * size)).nonzero()
        index, tags = np.divmod(mapping[tokens], size), batch.tags[tokens + first]
        for part in layer.parts:
            part.store(index, tags)

    def attend(
        self,
        layer: Layer,
        sequences: Iterable[Attended],
        window: int | None,
        sources: tuple[str | None, str | None],
        tokens: range | None = None,
    ) -> None:
        """`sources` made the pages and the lengths. The call is to cover `tokens`, or the batch."""
        group, size, done = layer.group, layer.page_size, tokens.start if tokens else 0
        last = min(self.batch.tokens, tokens.stop) if tokens else self.batch.tokens
        for sequence in (*sequences, Attended(last, last, 0, ())):
            for span in self.batch.spans(done, min(sequence.first, last)):
                left_out = *self._about(layer, span), 0, (), layer.codecs, 0
                self._log.events.append(Read(*left_out, source=sources[1]))
            done = max(done, sequence.end)
            used = ceil_div(round_up(max(sequence.length, 0), layer.tile), size)
            pages = layer.numbered(sequence.pages[:used])
            for span in self.batch.spans(sequence.first, min(sequence.end, last)):
                # Chunked local attention makes a sequence of each chunk.
                base = group.first_needed(span.start) if group.chunk else 0
                length = max(0, base + sequence.length - (sequence.end - span.end))
                address = base, pages, layer.codecs, length, layer.tile, layer.unit
                source = (sequence.sources or sources)[length != span.stop]
                read = Read(*self._about(layer, span), *address, window=window, source=source)
                self._log.events.append(read)

    def compress(self, layer: Layer, closing: Sequence[Pooled], source: str | None) -> None:
        """Only a row's first group can have keys from before the row, which lie in the ring."""
        size, ratio = layer.page_size, layer.group.compress_ratio
        for span in self.batch.rows:
            first = layer.group.first_needed(span.start)
            base, laps = first, list[int]()
            pooled = next((one for one in closing if span.first <= one.token < span.end), None)
            if pooled and span.start + pooled.token - span.first == first + ratio - 1:
                base = first - (pooled.position + 1 - ratio) % size
                laps = [pooled.block] * ceil_div(span.start - base, size)
            address = base, layer.numbered(laps), (), span.start
            self._log.events.append(Read(*self._about(layer, span), *address, source=source))

    def checkpoint(
        self,
        layer: Layer,
        checkpoint: Checkpoint,
        table_of: Callable[[Request], Sequence[int]],
        source: str | None,
    ) -> None:
        """A block outside the request's table is held for this one write."""
        assert layer.convolution
        end, block, inputs = checkpoint
        if not (span := next(self.batch.spans(end - 1, end), None)):
            return
        blocks, tags, log = layer.numbered([block]), self.batch.tags, self._log
        write = Write(*self._about(layer, span), span.start, blocks, (), source=source)
        log.checkpoints += 1
        if blocks and block not in table_of(span.request):
            place = log.step, layer.pool, span.request, layer.index, NO_COLUMN, blocks
            log.events += Allocate(*place, source=source), write, Free(*place, Cause.CHECKPOINT)
        else:
            log.events.append(write)
        if blocks:
            layer.parts[0].store(([block], [0]), tags[end - 1 : end])
        if blocks and len(kept := tags[inputs.start : inputs.stop]) >= CONVOLUTION_INPUTS:
            layer.convolution.store((block, slice(CONVOLUTION_INPUTS)), kept[-CONVOLUTION_INPUTS:])

    def recur(self, layer: Layer, rows: Iterable[Recurrence], source: str | None) -> None:
        """Real kernels pass over a row without tokens, and one whose first block is null."""
        rows = [row for row in rows if row.end > row.first]
        for row in rows:
            span = next(self.batch.spans(row.first, row.end), None)
            if span and not span.request.is_dummy:
                self._load_state(layer, row, span, source)
        for row in rows:
            if row.blocks[0] > NULL_BLOCK:
                self._store_states(layer, row, source)

    def _load_state(self, layer: Layer, row: Recurrence, span: Span, source: str | None) -> None:
        back = (row.accepted or 1) - 1
        blocks: Blocks = ()
        if row.has_state and back >= 0:
            blocks = layer.numbered(row.blocks[back : back + 1])
            if blocks and layer.numbered(row.blocks[:1]):
                self._check_convolution(layer, span, row.blocks[0], back, blocks[0], source)
        if row.has_state or span.start:
            address = max(span.start - 1, 0), blocks, (), span.start * row.has_state
            self._log.events.append(Read(*self._about(layer, span), *address, source=source))

    def _check_convolution(
        self, layer: Layer, span: Span, block: int, back: int, state: int, source: str | None
    ) -> None:
        """A state is only as good as the inputs that the convolution finds beside it."""
        assert layer.convolution
        tags = self._log.tags
        inputs = layer.convolution.tags(block)[back : back + CONVOLUTION_INPUTS].tolist()
        own = int(layer.parts[0].tags((state, 0)))
        end = tags.find(own)
        if (end.rejected or end.position != span.start - 1) if end else own != ZEROS:
            return  # The read of the state shows that itself.
        for place, tag in enumerate(inputs):
            position = (end.position if end else -1) + 1 + place - CONVOLUTION_INPUTS
            found = tags.find(tag)
            if (
                tag == ZEROS
                if position < 0
                else found and end and _is_input(found, end.request, position)
            ):
                continue
            # What is told of must not be what the row needs, or it would hide a wrong state.
            last = tags.find(inputs[-1])
            is_off = last and last.position != span.start - 1
            wrong = Content(0, 1, *last) if last and is_off else Content(0, 1)
            about = self._log.step, layer.pool, self._stream, layer.index, state, (wrong,)
            self._log.events.append(Load(*about, source=source))
            return

    def _store_states(self, layer: Layer, row: Recurrence, source: str | None) -> None:
        assert layer.convolution
        tags, first = self.batch.tags, row.first if row.accepted else row.end - 1
        for token, block in zip(range(first, row.end), row.blocks, strict=False):
            for span in self.batch.spans(token, token + 1) if block > NULL_BLOCK else ():
                blocks = layer.numbered([block])
                # The state stands for the whole row up to this token.
                *_, so_far = self.batch.spans(row.first, token + 1)
                write = Write(*self._about(layer, so_far), span.start, blocks, (), source=source)
                self._log.events.append(write)
                if blocks:
                    layer.parts[0].store(([block], [0]), tags[token : token + 1])
        if layer.numbered(row.blocks[:1]):
            part, block, back = layer.convolution, row.blocks[0], (row.accepted or 1) - 1
            earlier = part.live[block, back : back + CONVOLUTION_INPUTS] * np.uint32(row.has_state)
            line = np.concatenate([earlier, tags[row.first : row.end, None, None] ^ part.pattern])
            kept = line[1:][: part.live.shape[1]] if row.accepted else line[-CONVOLUTION_INPUTS:]
            part.known[block, : len(kept)] = part.live[block, : len(kept)] = kept

    def _about(self, layer: Layer, span: Span) -> tuple[int, str, str, Request, int, int, int, int]:
        """Return the fields of an access that come before its address."""
        origin = self._log.step, layer.pool, self._stream
        return *origin, span.request, layer.index, span.start, span.stop, span.rejected_from


def _is_input(found: Computed, request: Request, position: int) -> bool:
    shared = found.request.content.common_prefix(request.content)
    return found.position == position < shared and not found.rejected


def _runs(slots: Sequence[int], size: int) -> Iterator[tuple[int, int, list[int]]]:
    """Split slots into runs that fill pages in order, each with its first, end and pages."""
    first = place = 0
    pages: list[int] = []
    while place < len(slots):
        slot = slots[place]
        if pages and (slot < 0 or slot % size or (slots[place - 1] + 1) % size):
            yield first, place, pages
            pages = []
        count = 1
        if slot >= 0:
            first = first if pages else place
            pages.append(slot // size)
            most = min(size - slot % size, len(slots) - place)
            while count < most and slots[place + count] == slot + count:
                count += 1
        place += count
    if pages:
        yield first, place, pages
