"""`design.ring_sizing`: how many slots does a ring get?

A policy takes the compress ratio, the number of drafts and the attention block size (None if the
ring stands alone). A capacity that divides the block size leaves the scheduler's block size, the
lcm over all groups, as it is.
"""

from collections.abc import Callable

from sim.caches.groups import round_up
from sim.errors import Refusal

RingSizing = Callable[[int, int, int | None], int]


def one_group(ratio: int, drafts: int, block_size: int | None) -> int:
    """The ring holds one group of keys, which drafts overwrite once there are two or more."""
    return ratio


def assert_divides(ratio: int, drafts: int, block_size: int | None) -> int:
    """The ring holds the span, which must divide the block size. vLLM 0.33.0 does this."""
    span = _span(ratio, drafts)
    if block_size is not None and block_size % span:
        raise Refusal(
            f"{_need(ratio, drafts)}, which does not divide the attention block size {block_size}"
        )
    return span


def widen(ratio: int, drafts: int, block_size: int | None) -> int:
    """Take the smallest multiple of the ratio that holds the span and divides the block size.

    That can be huge: 13 drafts on blocks of 848 get 212 slots.
    """
    span = _span(ratio, drafts)
    if block_size is None:
        return span
    for capacity in range(span, block_size + 1, ratio):
        if block_size % capacity == 0:
            return capacity
    raise Refusal(
        f"{_need(ratio, drafts)}, and no multiple of {ratio} that large divides "
        f"the attention block size {block_size}"
    )


def widen_capped(ratio: int, drafts: int, block_size: int | None) -> int:
    """Do as `widen` does, but refuse more than twice the span."""
    capacity = widen(ratio, drafts, block_size)
    if capacity > 2 * _span(ratio, drafts):
        raise Refusal(
            f"{_need(ratio, drafts)}, but the smallest capacity that divides the attention "
            f"block size {block_size} is {capacity}, more than twice that"
        )
    return capacity


def _span(ratio: int, drafts: int) -> int:
    """The span is one group of keys and the drafts, rounded up to whole groups."""
    return round_up(ratio + drafts, ratio)


def _need(ratio: int, drafts: int) -> str:
    span = _span(ratio, drafts)
    return f"a ring with compress ratio {ratio} and {drafts} drafts needs {span} slots"


POLICIES: dict[str, RingSizing] = {
    "one-group": one_group,
    "assert-divides": assert_divides,
    "widen": widen,
    "widen-capped": widen_capped,
}
