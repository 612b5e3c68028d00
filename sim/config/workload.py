"""These dataclasses declare the keys of `[workload]`. docs/workloads.md explains them."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from sim.config.limits import MAX_REQUESTS, MAX_TOKENS, Count, Share, Size
from sim.config.rules import BadValue, ReadBy, convert, one_of, table

MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3, "days": 864e8}


@dataclass(frozen=True, kw_only=True)
class Lengths:
    """Lengths lie between `min` and `max`. They are log-normal with a `median`, else uniform."""

    min: Size = 1
    max: Size = MAX_TOKENS
    median: Size | None = None
    sigma: Annotated[float, Meta(ge=0, le=5)] = 0.8

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise BadValue(f"is above max ({self.max})", "min")


def _lengths(value: Any) -> Lengths:
    """A lone number is a fixed length."""
    if not isinstance(value, dict):
        return Lengths(min=convert(value, Size), max=convert(value, Size))
    lengths = table(Lengths)(value)
    if lengths.median is None and ("max" not in value or "sigma" in value):
        raise BadValue("give min and max (uniform), or median and sigma (log-normal)")
    return lengths


AnyLengths = Annotated[Lengths, ReadBy(_lengths)]


@dataclass(frozen=True, kw_only=True)
class Synthetic:
    count: Annotated[int, Meta(ge=1, le=MAX_REQUESTS)] = 100
    rate: Annotated[float, Meta(ge=1e-6, le=10**9)] = 10.0
    prompt: AnyLengths = Lengths(median=256, max=4096)
    output: AnyLengths = Lengths(median=64, max=1024)
    prefixes: Annotated[int, Meta(ge=0, le=10**6)] = 0
    prefix_length: AnyLengths = Lengths(min=128, max=128)
    prefix_share: Share = 1.0
    abort_share: Share = 0.0


Column = Annotated[int, Meta(ge=1, le=1 << 16)] | str


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Each key says where a trace keeps a field, by name or by a column's number from 1."""

    time: Column | None = None
    prompt: Column | None = None
    output: Column | None = None
    hash_ids: Column | None = None
    session: Column | None = None


@dataclass(frozen=True, kw_only=True)
class Workload:
    trace: Annotated[str, Meta(min_length=1)] | None = None
    synthetic: Synthetic | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_REQUESTS)] | None = None
    step_ms: Annotated[float, Meta(ge=0.001, le=10**6)] | None = None
    acceptance: Share = 0.7
    time_scale: Annotated[float, Meta(ge=0, le=10**6)] = 1.0
    columns: Columns = Columns()
    time_unit: Annotated[str, one_of(MICROSECONDS)] | None = None
    date_order: Annotated[str, one_of(("day-first", "month-first", "year-first"))] | None = None
    decimal_mark: Annotated[str, one_of((".", ","))] | None = None
    tokens_per_id: Size | None = None
    bytes_per_token: Annotated[float, Meta(ge=1, le=100)] = 4.0
    tokens_per_media: Count | None = field(default=None, repr=False)
    arrival_rate: Annotated[float, Meta(ge=1e-6, le=10**9)] | None = None
    output_length: Size | None = None
    skip_bad_rows: bool = False
