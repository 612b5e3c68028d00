"""These named faults leave the scheduler right, and give a kernel a wrong address."""

from sim.caches.groups import NULL_BLOCK, Address, Blocks, Group
from sim.faults.hooks import SOUND
from sim.faults.named import fault


@fault("slot-mapping-off-by-one", SOUND.slot_mapping)
def slot_mapping_off_by_one(group: Group, table: Blocks, start: int, stop: int) -> Address:
    """A decode row takes its slot from the sequence length, which is its position plus one."""
    shift = int(stop - start == 1)
    base, blocks = group.write_address(table, start + shift, stop + shift)
    return base - shift, blocks


@fault("length-counts-next-token", SOUND.sequence_length)
def length_counts_next_token(stop: int, prefill: bool) -> int:
    """A decode row's length already counts the token that it is about to sample."""
    return stop if prefill else stop + 1


@fault("block-table-not-uploaded", SOUND.device_table)
def block_table_not_uploaded(table: Blocks, last: Blocks | None) -> Blocks:
    """A row of the block table goes to the device only once, so new columns stay zeros there."""
    return table if last is None else last + (NULL_BLOCK,) * (len(table) - len(last))


@fault("state-index-ignores-drafts", SOUND.state_index)
def state_index_ignores_drafts(column: int, accepted: int) -> int:
    """The next row goes on from the first of the stored states, as if no draft were accepted."""
    return column


@fault("padding-writes-slot-zero", SOUND.padded_slot)
def padding_writes_slot_zero() -> int:
    """The slot mapping of a CUDA graph's padded rows keeps the 0 that a fresh buffer holds."""
    return NULL_BLOCK
