"""The keys of `[workload]`. docs/workloads.md explains them."""

from dataclasses import dataclass
from typing import Any

from sim.config.limits import MAX_REQUESTS, MAX_TOKENS
from sim.config.rules import BadValue, boolean, choice, integer, key, number, table, text

MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3, "days": 864e8}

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


def _file(value: Any) -> Any:
    if not text(value):
        raise BadValue("the file's name is empty")
    return value


def _column(value: Any) -> Any:
    return value if isinstance(value, str) else integer(1, 1 << 16)(value)


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Where a trace keeps each field: a name, or a column's number from 1."""

    time: str | int | None = key(_column, None)
    prompt: str | int | None = key(_column, None)
    output: str | int | None = key(_column, None)
    hash_ids: str | int | None = key(_column, None)
    session: str | int | None = key(_column, None)


@dataclass(frozen=True, kw_only=True)
class Workload:
    trace: str | None = key(_file, None)
    synthetic: Synthetic | None = key(table(Synthetic), None)
    limit: int | None = key(integer(1, MAX_REQUESTS), None)
    step_ms: float | None = key(number(0.001, 10**6), None)
    acceptance: float = key(_share, 0.7)
    time_scale: float = key(number(0, 10**6), 1.0)
    columns: Columns = key(table(Columns), Columns())
    time_unit: str | None = key(choice(MICROSECONDS), None)
    date_order: str | None = key(choice(("day-first", "month-first", "year-first")), None)
    decimal_mark: str | None = key(choice((".", ",")), None)
    tokens_per_id: int | None = key(_size, None)
    bytes_per_token: float = key(number(1, 100), 4.0)
    tokens_per_media: int | None = key(integer(0, MAX_TOKENS), None, repr=False)
    arrival_rate: float | None = key(number(1e-6, 10**9), None)
    output_length: int | None = key(_size, None)
    skip_bad_rows: bool = key(boolean, False)
