"""Mamba's state: when it starts from zeros, and where a prefill is cut so that it can be cached."""

from typing import NamedTuple

from sim.caches.groups import round_down
from sim.faults.decision import COUNT, YES_OR_NO, Decision

STATE_START = Decision("state_start", ("computed", "tokens"), YES_OR_NO, "by-history")
"""Does a row load its state from the cache? If not, it starts from zeros."""


@STATE_START.policy("by-row-length")
def by_row_length(computed: int, tokens: int) -> bool:
    """A row of one token goes to the decode kernel, which always loads."""
    return tokens == 1 or computed > 0


@STATE_START.policy("by-history")
def by_history(computed: int, tokens: int) -> bool:
    return computed > 0


class Chunk(NamedTuple):
    """A prefill row in align mode. A state is cached only where a row ends on a block boundary."""

    start: int
    end: int
    """As far as the budget goes."""
    prefill_end: int
    known: int
    block_size: int
    longest_row: int
    junction: int
    """Where another group's hit ended, if it was longer than Mamba's; else 0."""
    eagle: bool


STATE_CHUNKS = Decision("state_chunks", ("chunk",), COUNT, "aligned")
"""Where does the row end? At its start, it waits for a step with more room."""


@STATE_CHUNKS.policy("aligned-while-cacheable")
def aligned_while_cacheable(chunk: Chunk) -> int:
    """Only up to the last state that a hit could use, which under EAGLE is a block earlier."""
    last = round_down(chunk.known, chunk.block_size) - chunk.block_size * chunk.eagle
    return aligned(chunk) if chunk.start < last else chunk.end


@STATE_CHUNKS.policy("aligned")
def aligned(chunk: Chunk) -> int:
    """vLLM 0.33.0."""
    start, end, size = chunk.start, chunk.end, chunk.block_size
    if end < chunk.prefill_end and (round_down(end, size) > start or size <= chunk.longest_row):
        end = round_down(end, size)
    stops = [round_down(chunk.known - 1, size)]
    if start % size:
        stops.append(round_down(start, size) + size)
    if start < chunk.junction < end:
        stops.append(start + round_down(chunk.junction - start, size))
    return min((stop for stop in stops if start < stop < end), default=end)
