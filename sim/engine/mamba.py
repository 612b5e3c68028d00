"""Mamba's align mode: a state can be cached only where a row ends on a block boundary."""

from sim.core.groups import NULL_BLOCK, Group, ceil_div, round_down
from sim.engine.sequence import Sequence
from sim.scenario.schema import Config


def aligned_length(group: Group, end: int) -> int:
    """The table of a row ending at `end`: the live state's column, then one for each draft."""
    return ceil_div(end, group.block_size) + group.speculative_blocks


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


def split_row(config: Config, size: int, sequence: Sequence, start: int, tokens: int) -> int:
    """Shorten a prefill row, so that it ends where a state is worth caching."""
    prefill_end = max(sequence.request.prompt_length, sequence.known - 1)
    if start >= prefill_end:
        return tokens
    end = start + tokens
    longest_row = min(config.max_num_batched_tokens, config.long_prefill_token_threshold or size)
    if end < prefill_end and (round_down(end, size) > start or size <= longest_row):
        end = round_down(end, size)
    stops = [round_down(sequence.known - 1, size)]
    if start % size:
        stops.append(round_down(start, size) + size)
    if start < sequence.junction < end:
        stops.append(start + round_down(sequence.junction - start, size))
    return max(0, min((stop for stop in stops if start < stop < end), default=end) - start)
