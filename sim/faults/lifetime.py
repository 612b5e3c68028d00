"""When a block returns to the pool, and when loaded content starts to count."""

from sim.faults.decision import COUNT, YES_OR_NO, Decision

RELEASE_IN_FLIGHT = Decision(
    "release_in_flight", ("asked", "transfers"), YES_OR_NO, "wait-with-transfers"
)
"""Do the blocks of a request that ends wait for its step in flight? `asked` is defer_block_free."""


@RELEASE_IN_FLIGHT.policy("as-asked")
def as_asked(asked: bool, transfers: bool) -> bool:
    return asked


@RELEASE_IN_FLIGHT.policy("wait-with-transfers")
def wait_with_transfers(asked: bool, transfers: bool) -> bool:
    """vLLM 0.33.0. Reuse by compute alone is safe, since it queues behind that step."""
    return asked or transfers


RELEASE_IN_TRANSFER = Decision("release_in_transfer", ("side",), YES_OR_NO, "hold-both")
"""Does a transfer keep its "source" or "destination" blocks from the pool until it ends?"""


@RELEASE_IN_TRANSFER.policy("hold-source")
def hold_source(side: str) -> bool:
    return side == "source"


@RELEASE_IN_TRANSFER.policy("hold-destination")
def hold_destination(side: str) -> bool:
    return side == "destination"


@RELEASE_IN_TRANSFER.policy("hold-both")
def hold_both(side: str) -> bool:
    return True


COMPLETIONS = Decision("completions", ("ended",), YES_OR_NO, "all")
"""Does the end of a load reach the scheduler? `ended` says that its request is gone."""


@COMPLETIONS.policy("live-requests")
def live_requests(ended: bool) -> bool:
    return not ended


@COMPLETIONS.policy("all")
def every_completion(ended: bool) -> bool:
    return True


LOAD_STATUS = Decision("load_status", ("failed",), YES_OR_NO, "recompute-failed")
"""Does a load that has ended count as computed? If not, the request computes its prompt itself."""


@LOAD_STATUS.policy("ignored")
def ignored(failed: bool) -> bool:
    return True


@LOAD_STATUS.policy("recompute-failed")
def recompute_failed(failed: bool) -> bool:
    return not failed


LOAD_KEYS = Decision("load_keys", (), YES_OR_NO, "when-landed")
"""Do a load's blocks enter the prefix cache as soon as they are taken?"""


@LOAD_KEYS.policy("when-taken")
def when_taken() -> bool:
    """As the blocks of a row do."""
    return True


@LOAD_KEYS.policy("when-landed")
def when_landed() -> bool:
    return False


WINDOW_COUNT = Decision("window_count", ("scheduled", "in_flight"), COUNT, "settled")
"""From which token count does a window decide what it no longer needs?"""


@WINDOW_COUNT.policy("scheduled")
def as_scheduled(scheduled: int, in_flight: int) -> int:
    return scheduled


@WINDOW_COUNT.policy("settled")
def settled(scheduled: int, in_flight: int) -> int:
    """A row in flight still reads its window, and its drafts may be rejected."""
    return max(0, scheduled - in_flight)
