"""Mamba's align mode: a state can be cached only where a row ends on a block boundary."""

from sim.caches.groups import NULL_BLOCK, Group
from sim.config.schema import Config
from sim.engines.builtin.pool import BlockPool
from sim.engines.builtin.sequence import Sequence
from sim.engines.layout import Layout
from sim.engines.step import Drop, Step
from sim.faults.state_protocol import Chunk


def extend_table(
    pool: BlockPool, sequence: Sequence, index: int, group: Group, length: int, step: Step
) -> list[int]:
    """Pad a table with nulls up to its live state, and return blocks to make it `length` long.

    The drafts' blocks that the live column passes are lifted out, and go to the end again.
    """
    table, live = sequence.tables[index], length - group.speculative_blocks - 1
    blocks: list[int] = []
    start, stop = len(table) - group.speculative_blocks, min(len(table), live)
    if sequence.computed and start < stop:  # A table just admitted has no such blocks yet.
        blocks, table[start:stop] = table[start:stop], [NULL_BLOCK] * (stop - start)
        step.drops.append(Drop(sequence.request, index, start, stop))
    table += [NULL_BLOCK] * (live - len(table))
    return blocks + pool.take(length - len(table) - len(blocks))


def split_row(config: Config, layout: Layout, sequence: Sequence, start: int, tokens: int) -> int:
    """Shorten a prefill row, so that it ends where a state is worth caching."""
    prefill_end = max(sequence.request.prompt_length, sequence.known - 1)
    if start >= prefill_end:
        return tokens
    size = next(group.block_size for group in layout.groups if group.aligned)
    chunk = Chunk(
        start=start,
        end=start + tokens,
        prefill_end=prefill_end,
        known=sequence.known,
        block_size=size,
        longest_row=min(config.max_num_batched_tokens, config.long_prefill_token_threshold or size),
        junction=sequence.junction,
        eagle=config.lookahead_slots > 0,
    )
    end: int = layout.policies.state_chunks(chunk)
    return max(0, min(end - start, tokens))
