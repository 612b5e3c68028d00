"""The scheduler cuts a prefill into rows so that Mamba's state can be cached between them."""

from typing import NamedTuple

from sim.caches.groups import round_down


class Chunk(NamedTuple):
    """A prefill row in align mode. A state is cached only where a row ends on a block boundary."""

    start: int
    end: int
    """The token budget lets the row go this far."""
    prefill_end: int
    known: int
    block_size: int
    longest_row: int
    junction: int
    """Another group's hit ended here, if it was longer than Mamba's. Otherwise this is 0."""
    eagle: bool


def aligned(chunk: Chunk) -> int:
    """Return where the row ends, as vLLM 0.33.0 decides it."""
    start, end, size = chunk.start, chunk.end, chunk.block_size
    if end < chunk.prefill_end and (round_down(end, size) > start or size <= chunk.longest_row):
        end = round_down(end, size)
    stops = [round_down(chunk.known - 1, size)]
    if start % size:
        stops.append(round_down(start, size) + size)
    if start < chunk.junction < end:
        stops.append(start + round_down(chunk.junction - start, size))
    return min((stop for stop in stops if start < stop < end), default=end)
