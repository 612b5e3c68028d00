"""Work out how many blocks one request needs, and check at start-up that the pool has them."""

from collections.abc import Sequence

from sim.caches.groups import Group, Kind, ceil_div
from sim.config.schema import Config
from sim.engines.layout.policies import Policies
from sim.errors import Refusal


def blocks_needed(groups: Sequence[Group], config: Config, length: int) -> int:
    """A window counts in full, since one row can span the whole prompt."""
    ahead = 2 * config.max_drafts + max(config.max_drafts, config.lookahead_slots)
    reach = min(length + ahead, config.max_model_len)
    total = 0
    for group in groups:
        whole = ceil_div(reach, group.block_size)
        if group.kind == Kind.RING:
            whole = 1
        elif group.aligned:
            whole = max(2, min(whole, 3))  # One state is read while another is written.
        total += whole + group.speculative_blocks + bool(group.checkpoint_alignment)
    return total


def check_capacity(groups: Sequence[Group], config: Config, policies: Policies) -> None:
    counted = policies.capacity(config.num_blocks)
    if counted is None:
        return
    needed = blocks_needed(groups, config, config.max_model_len)
    if needed > counted:
        raise Refusal(
            f"a request of max_model_len = {config.max_model_len:,} needs {needed:,} blocks, and "
            f"the pool has {counted:,}: lower max_model_len, or raise num_blocks"
        )
