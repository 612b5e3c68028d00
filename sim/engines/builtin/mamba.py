"""Mamba's align mode: a state can be cached only where a row ends on a block boundary."""

from sim.caches.groups import NULL_BLOCK, Group
from sim.config.schema import Config
from sim.engines.builtin.sequence import Sequence
from sim.engines.layout import Layout
from sim.faults.state_protocol import Chunk


def advance_scratch(group: Group, table: list[int], length: int) -> tuple[range, list[int]]:
    """Lift out the scratch blocks that the live column passes as a table grows to `length`.

    Returns their old columns, and the blocks, which go to the end of the table.
    """
    live = length - group.speculative_blocks - 1
    passed = range(len(table) - group.speculative_blocks, min(len(table), live))
    blocks = table[passed.start : passed.stop] if passed else []
    for column in passed:
        table[column] = NULL_BLOCK
    return passed, blocks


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
