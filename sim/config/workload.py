"""These dataclasses declare the keys of `[workload]`. `kvsan explain` prints their docstrings."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from sim.config.limits import MAX_REQUESTS, MAX_TOKENS, Count, Share, Size
from sim.config.rules import BadValue, ReadBy, convert, one_of, table

MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3, "days": 864e8}


@dataclass(frozen=True, kw_only=True)
class Lengths:
    """A length is one number, or a table of these keys, which replaces the default whole."""

    min: Size = 1
    """No length is shorter."""
    max: Size = MAX_TOKENS
    """No length is longer."""
    median: Size | None = None
    """With it, lengths are log-normal and cut to the bounds. Without it, they are uniform."""
    sigma: Annotated[float, Meta(ge=0, le=5)] = 0.8
    """This is the standard deviation of their logarithm."""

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
    """There are so many requests."""
    rate: Annotated[float, Meta(ge=1e-6, le=10**9)] = 10.0
    """So many arrive in a second, as a Poisson process."""
    prompt: AnyLengths = Lengths(median=256, max=4096)
    """This is a prompt's length, without a shared prefix."""
    output: AnyLengths = Lengths(median=64, max=1024)
    """This is an output's length."""
    prefixes: Annotated[int, Meta(ge=0, le=10**6)] = 0
    """There are so many different shared prefixes."""
    prefix_length: AnyLengths = Lengths(min=128, max=128)
    """This is the length of each."""
    prefix_share: Share = 1.0
    """This share of the requests begins with one."""
    abort_share: Share = 0.0
    """This share of the requests is aborted, after 1 to `output` steps."""


Column = Annotated[int, Meta(ge=1, le=1 << 16)] | str


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Each key says where a trace keeps a field. Only the two lengths are needed.

    Give a name, or a column's number from 1, which needs no header. Dots reach into nested JSON, as
    in `usage.prompt_tokens` or `choices.0.tokens`.
    """

    time: Column | None = None
    """This is a request's time of arrival."""
    prompt: Column | None = None
    """This is the length of its prompt."""
    output: Column | None = None
    """This is the length of its output."""
    hash_ids: Column | None = None
    """Equal ids stand for equal stretches of the prompt."""
    session: Column | None = None
    """Rows with one session are the turns of a conversation."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    trace: Annotated[str, Meta(min_length=1)] | None = None
    """The requests come from this file, relative to the scenario's. See `kvsan explain traces`."""
    synthetic: Synthetic | None = None
    """The requests are drawn from the seed."""
    limit: Annotated[int, Meta(ge=1, le=MAX_REQUESTS)] | None = None
    """Only so many requests run, also under `--trace`."""
    step_ms: Annotated[float, Meta(ge=0.001, le=10**6)] | None = None
    """Every step takes so long. By default it takes 8 ms, and 0.05 ms for each token.

    A request joins at the first step `s` with `arrival <= s * step_ms`, counted from the first
    request.
    """
    acceptance: Share = 0.7
    """A draft is accepted with this chance, if those before it were."""
    time_scale: Annotated[float, Meta(ge=0, le=10**6)] = 1.0
    """It multiplies the times of arrival: 0.5 doubles the load, and 0 sends all at once."""
    columns: Columns = Columns()
    """These name the columns of a trace that has no known format."""
    time_unit: Annotated[str, one_of(MICROSECONDS)] | None = None
    """A trace's times have this unit.

    The default is the header's, as in `start_ms`, or else the format's. A spreadsheet's serial
    dates, such as 45246.76096, are in days.
    """
    date_order: Annotated[str, one_of(("day-first", "month-first", "year-first"))] | None = None
    """It settles dates such as 01/02/2024. By default it is learnt from the dates."""
    decimal_mark: Annotated[str, one_of((".", ","))] | None = None
    """By default it is learnt from the numbers."""
    tokens_per_id: Size | None = None
    """A hash id stands for so many tokens. Once it is set, a row's ids may cover only a prefix."""
    bytes_per_token: Annotated[float, Meta(ge=1, le=100)] = 4.0
    """Text is not tokenised. So many of its UTF-8 bytes count as one token."""
    tokens_per_media: Count | None = field(default=None, repr=False)
    """Each image, sound or video beside text has so many tokens, and 0 leaves them out.

    Without it, a trace that has any is `unchecked`.
    """
    arrival_rate: Annotated[float, Meta(ge=1e-6, le=10**9)] | None = None
    """A trace without times gets so many Poisson arrivals a second.

    The default is a benchmark's own rate, or else 10.
    """
    output_length: Size | None = None
    """Rows that give no output length get this one. Without it, AIPerf's rows of text get 128."""
    skip_bad_rows: bool = False
    """Rows that cannot be read are skipped. A run that skips one is never clean."""
