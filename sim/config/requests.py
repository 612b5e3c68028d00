"""These dataclasses declare the keys of a listed request. docs/workloads.md explains them."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from sim.config.limits import MAX_STEP, MAX_TOKEN_ID, Count, DraftCounts, Size
from sim.config.rules import BadValue, ReadBy, between, convert, within
from sim.config.transfer import Latency

StepNumber = Annotated[int, Meta(ge=0, le=MAX_STEP)]
TokenId = Annotated[int, Meta(ge=0, le=MAX_TOKEN_ID)]
Run = Annotated[
    tuple[TokenId, Count],
    Meta(description="a run [first token, count], as in prompt = [[100, 30]]"),
]


def _as_runs(value: Any) -> list[Any]:
    """A lone token is a run of one."""
    return [entry if isinstance(entry, list) else [entry, 1] for entry in convert(value, list)]


def _media_id(value: Any) -> str:
    """A hash is given as a number or in hex digits, and is kept in hex digits."""
    try:
        number = int(value, 16) if isinstance(value, str) else convert(value, int)
    except ValueError:
        raise BadValue('expected a hash, as a whole number or in hex digits: "9f86d081"') from None
    return f"{between(number, 0, (1 << 512) - 1):x}"


@dataclass(frozen=True, kw_only=True)
class Media:
    start: Count
    count: Size
    id: Annotated[str, ReadBy(_media_id)]


@dataclass(frozen=True, kw_only=True)
class RequestSpec:
    prompt: tuple[Run, ...]
    max_tokens: Size
    id: str | None = None
    arrival: StepNumber = 0
    out_base: TokenId | None = None
    output: Annotated[tuple[Run, ...], ReadBy(_as_runs)] = ()
    stop_after: Size | None = None
    priority: int = 0
    abort_step: StepNumber | None = None
    accept: DraftCounts | None = None
    adapter: str | None = None
    salt: str | None = None
    weights: StepNumber = 0
    media: tuple[Media, ...] = ()
    remote: bool | None = None
    latency: Latency | None = None
    load_fails: bool | None = None
    adapter_version: StepNumber = field(default=0, repr=False)
    load_inplace: bool = field(default=False, repr=False)
    prompt_embeds: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        within("priority", between, self.priority, -(1 << 63), 1 << 63)
        if not self.prompt_length:
            raise BadValue("a prompt needs at least one token", "prompt")
        if self.output and self.out_base is not None:
            raise BadValue("cannot be combined with out_base; keep one of them", "output")
        if self.abort_step is not None and self.abort_step < self.arrival:
            raise BadValue(f"lies before the arrival at step {self.arrival}", "abort_step")
        for name in ("adapter_version", "load_inplace"):
            if getattr(self, name) and self.adapter is None:
                raise BadValue("needs an adapter", name)
        if self.prompt_embeds and self.media:
            raise BadValue("cannot be combined with media; keep one of them", "prompt_embeds")
        position = 0
        for index, item in enumerate(self.media):
            if item.start < position:
                raise BadValue("begins before the one before it ends", "media", index, "start")
            position = item.start + item.count
            if position > self.prompt_length:
                raise BadValue(f"reaches past the prompt of {self.prompt_length}", "media", index)

    @property
    def prompt_length(self) -> int:
        return sum(count for _, count in self.prompt)
