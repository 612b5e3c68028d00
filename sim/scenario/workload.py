"""The keys of `[workload]`. docs/workloads.md explains them."""

from dataclasses import dataclass
from typing import Any

from sim.scenario.limits import MAX_REQUESTS, MAX_TOKENS
from sim.scenario.rules import BadValue, integer, key, number, table, text

_size = integer(1, MAX_TOKENS)
_share = number(0, 1)


@dataclass(frozen=True, kw_only=True)
class Lengths:
    """Uniform from `min` to `max`; with a `median`, log-normal and cut to those bounds."""

    min: int = key(_size, 1)
    max: int = key(_size, MAX_TOKENS)
    median: int | None = key(_size, None)
    sigma: float = key(number(0, 5), 0.8)

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise BadValue(f"is above max ({self.max})", "min")


def _lengths(value: Any) -> Any:
    if not isinstance(value, dict):
        return Lengths(min=_size(value), max=_size(value))
    lengths = table(Lengths)(value)
    if lengths.median is None and ("max" not in value or "sigma" in value):
        raise BadValue("give min and max (uniform), or median and sigma (log-normal)")
    return lengths


@dataclass(frozen=True, kw_only=True)
class Synthetic:
    count: int = key(integer(1, MAX_REQUESTS), 100)
    rate: float = key(number(1e-6, 10**9), 10.0)
    prompt: Lengths = key(_lengths, Lengths(median=256, max=4096))
    output: Lengths = key(_lengths, Lengths(median=64, max=1024))
    prefixes: int = key(integer(0, 10**6), 0)
    prefix_length: Lengths = key(_lengths, Lengths(min=128, max=128))
    prefix_share: float = key(_share, 1.0)
    abort_share: float = key(_share, 0.0)


@dataclass(frozen=True, kw_only=True)
class Workload:
    trace: str | None = key(text, None)
    synthetic: Synthetic | None = key(table(Synthetic), None)
    limit: int | None = key(integer(1, MAX_REQUESTS), None)
    step_ms: float | None = key(number(0.001, 10**6), None)
    acceptance: float = key(_share, 0.7)
