"""`design.zeroing`: is a page zeroed when an attention group takes it?"""

from collections.abc import Callable, Sequence

from sim.core.formats import FORMATS
from sim.core.groups import Group

Policy = Callable[[Sequence[Group]], bool]


def never(groups: Sequence[Group]) -> bool:
    return False


def mamba(groups: Sequence[Group]) -> bool:
    """vLLM up to 0.26.0."""
    return any(group.kind == "mamba" for group in groups)


def dropping_quantized(groups: Sequence[Group]) -> bool:
    """The first fix proposed: when a group that drops pages meets a quantised one."""
    drops = any(group.kind in ("sliding", "chunked_local") for group in groups)
    quantised = any(FORMATS[group.dtype].quantised for group in groups)
    return mamba(groups) or (drops and quantised)


def mixed_precision(groups: Sequence[Group]) -> bool:
    """vLLM 0.33.0."""
    return mamba(groups) or len({group.dtype for group in groups}) > 1


def always(groups: Sequence[Group]) -> bool:
    return True


POLICIES: dict[str, Policy] = {
    "never": never,
    "mamba": mamba,
    "dropping-quantized": dropping_quantized,
    "mixed-precision": mixed_precision,
    "always": always,
}
