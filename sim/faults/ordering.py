"""What a load may overlap with: the zeroing of its pages, and whatever else compute has queued."""

from sim.faults.decision import YES_OR_NO, Decision
from sim.trace.ops import COPY

LOAD_ZEROING = Decision("load_zeroing", ("channel",), YES_OR_NO, "skip")
"""Are a load's pages zeroed like any other new page?"""


@LOAD_ZEROING.policy("skip")
def skip(channel: str) -> bool:
    """vLLM 0.33.0: the load overwrites them anyway."""
    return False


@LOAD_ZEROING.policy("like-any-page")
def like_any_page(channel: str) -> bool:
    return True


LOAD_ORDER = Decision("load_order", ("channel",), YES_OR_NO, "copies-wait")
"""Does a load on this channel wait for all that compute has queued?"""


@LOAD_ORDER.policy("never")
def never(channel: str) -> bool:
    return False


@LOAD_ORDER.policy("copies-wait")
def copies_wait(channel: str) -> bool:
    """A copy stream can wait for an event on the GPU. A network card cannot."""
    return channel == COPY


@LOAD_ORDER.policy("always")
def always(channel: str) -> bool:
    """The worker drains the GPU before it starts a load, and so gives up the overlap."""
    return True


WARM_UP_SCRUB = Decision("warm_up_scrub", (), YES_OR_NO, "clear")
"""Is the pool zeroed between warm-up and serving?"""


@WARM_UP_SCRUB.policy("none")
def leave() -> bool:
    return False


@WARM_UP_SCRUB.policy("clear")
def clear() -> bool:
    return True
