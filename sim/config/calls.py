"""These dataclasses declare the keys of `[[calls]]`: what an operator asks of a running engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from sim.config.requests import StepNumber
from sim.config.rules import BadValue, one_of

RESET_PREFIX_CACHE, SLEEP, WAKE_UP = "reset_prefix_cache", "sleep", "wake_up"
PAUSE_MODES = ("abort", "wait", "keep")
LONGEST_SLEEP = 10_000
"""Requests that wait for the engine to wake are stepped through, so the wait has a limit."""

_KEYS_OF_ONE_CALL = {
    "reset_running_requests": RESET_PREFIX_CACHE,
    "reset_connector": RESET_PREFIX_CACHE,
    "level": SLEEP,
    "mode": SLEEP,
}


@dataclass(frozen=True, kw_only=True)
class CallSpec:
    """The options have vLLM's names, and one that is left out has vLLM's default."""

    step: StepNumber
    """The call is made at the start of this step, before its arrivals.

    It waits until the call above has returned, and may not have a lower step than that one.
    """
    call: Annotated[str, one_of((RESET_PREFIX_CACHE, SLEEP, WAKE_UP))]
    """A sleep needs a wake_up within 10,000 steps.

    A reset that vLLM declines, because blocks are still held, is no finding and does not count as
    reached.
    """
    reset_running_requests: bool | None = None
    """reset_prefix_cache also preempts the running requests."""
    reset_connector: bool | None = None
    """reset_prefix_cache also resets the connector."""
    level: Annotated[int, Meta(ge=0, le=2)] | None = None
    """A sleep of level 0 only pauses. Levels 1, the default, and 2 discard the KV cache."""
    mode: Annotated[str, one_of(PAUSE_MODES)] | None = None
    """A sleep aborts the requests (the default), waits for those that run, or keeps them."""

    def __post_init__(self) -> None:
        for name in self.options:
            if (call := _KEYS_OF_ONE_CALL[name]) != self.call:
                raise BadValue(f"only {call} has this key, and this is {self.call}", name)

    @property
    def options(self) -> dict[str, bool | int | str]:
        values = {name: getattr(self, name) for name in _KEYS_OF_ONE_CALL}
        return {name: value for name, value in values.items() if value is not None}


def check_order(calls: Sequence[CallSpec]) -> None:
    """Calls come in the order of their steps, and the engine is woken after each sleep."""
    sleep: int | None = None
    for index, one in enumerate(calls):
        if index and one.step < (earlier := calls[index - 1].step):
            raise BadValue(f"lies before the call above, at step {earlier}", index, "step")
        if sleep is not None and one.step > calls[sleep].step + LONGEST_SLEEP:
            break
        if one.call == SLEEP and sleep is not None:
            raise BadValue("the engine is asleep already; wake it first", index, "call")
        sleep = {SLEEP: index, WAKE_UP: None}.get(one.call, sleep)
    if sleep is not None:
        raise BadValue(f"needs a {WAKE_UP} within {LONGEST_SLEEP:,} steps", sleep, "call")
