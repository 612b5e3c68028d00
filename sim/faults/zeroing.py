"""`design.zeroing`: is a page zeroed when the attention group `group` takes it?"""

from collections.abc import Callable, Sequence

from sim.caches.formats import FORMATS
from sim.caches.groups import FullAttention, Group, Mamba

Zeroing = Callable[[Group, Sequence[Group]], bool]


def never(group: Group, groups: Sequence[Group]) -> bool:
    """No page is zeroed."""
    return False


def mamba(group: Group, groups: Sequence[Group]) -> bool:
    """Pages are zeroed if there is a Mamba group. That leaves the stale page of mixed formats."""
    return any(isinstance(other, Mamba) for other in groups)


def mamba_full_only(group: Group, groups: Sequence[Group]) -> bool:
    """It is `mamba`, for the pages of full attention alone. vLLM 0.26.0 does this."""
    return isinstance(group, FullAttention) and mamba(group, groups)


def dropping_quantized(group: Group, groups: Sequence[Group]) -> bool:
    """It also zeroes when a group that drops pages meets a quantised one.

    That was the first fix proposed. It taxes uniform fp8, and misses mixed formats with no window.
    """
    drops = any(other.is_attention and other.frees_early for other in groups)
    quantised = any(FORMATS[other.dtype].quantised for other in groups)
    return mamba(group, groups) or (drops and quantised)


def mixed_precision(group: Group, groups: Sequence[Group]) -> bool:
    """Pages are zeroed if there is a Mamba group or formats differ. vLLM 0.33.0 does this."""
    return mamba(group, groups) or len({other.dtype for other in groups}) > 1


def mixed_precision_full_only(group: Group, groups: Sequence[Group]) -> bool:
    """It is `mixed-precision` for full attention alone.

    vLLM 0.27.0 does this, and misses an fp8 window.
    """
    return isinstance(group, FullAttention) and mixed_precision(group, groups)


def always(group: Group, groups: Sequence[Group]) -> bool:
    """Every new attention page is zeroed."""
    return True


POLICIES: dict[str, Zeroing] = {
    "never": never,
    "mamba-full-only": mamba_full_only,
    "mamba": mamba,
    "dropping-quantized": dropping_quantized,
    "mixed-precision-full-only": mixed_precision_full_only,
    "mixed-precision": mixed_precision,
    "always": always,
}
