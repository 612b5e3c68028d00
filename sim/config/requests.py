"""These dataclasses declare the keys of a listed request.

`kvsan explain` prints their docstrings.
"""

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
    """The placeholder tokens begin at this position of the prompt."""
    count: Size
    """There are so many of them."""
    id: Annotated[str, ReadBy(_media_id)]
    """This is the hash of what they stand for, as a number or in hex digits."""


@dataclass(frozen=True, kw_only=True)
class RequestSpec:
    prompt: tuple[Run, ...]
    """These are runs of tokens: `[[100, 30], [500, 4]]` is 100 to 129, and then 500 to 503.

    Equal tokens make a shared prefix. A prompt that leaves no room for output in `max_model_len`
    refuses the run.
    """
    max_tokens: Size
    """The output has at most so many tokens."""
    id: str | None = None
    """Findings call the request by this name. The default is r0, r1 and so on."""
    arrival: StepNumber = 0
    """It joins at the start of this step."""
    out_base: TokenId | None = None
    """Output token `j` is `out_base + j`, so that a later prompt can quote it."""
    output: Annotated[tuple[Run, ...], ReadBy(_as_runs)] = ()
    """This is the output itself, as token ids or runs. The request stops after it."""
    stop_after: Size | None = None
    """This output token is a stop token, which the scheduler cannot foresee."""
    priority: int = 0
    """A lower number goes first, under `policy = "priority"`."""
    abort_step: StepNumber | None = None
    """It is aborted at the start of this step."""
    accept: DraftCounts | None = None
    """Its rows with drafts accept so many of them, one number after another, in a cycle."""
    adapter: str | None = None
    """This is the name of its LoRA adapter, which changes its keys and values."""
    salt: str | None = None
    """This is its cache salt, which no prefix hit may cross."""
    weights: StepNumber = 0
    """This version of the model's weights serves it."""
    media: tuple[Media, ...] = ()
    """These spans of the prompt stand for images or sounds."""
    remote: bool | None = None
    """It says whether the request may load, in place of `transfer.remote_share`."""
    latency: Latency | None = None
    """Its load takes so many steps, in place of `transfer.latency`."""
    load_fails: bool | None = None
    """It says whether its load fails, in place of `transfer.failure_share`."""
    adapter_version: StepNumber = field(default=0, repr=False)
    """Its adapter's name stands for this version of the adapter's weights.

    Each version has a path of its own. It needs vLLM or SGLang.
    """
    load_inplace: bool = field(default=False, repr=False)
    """It replaces another version under the same id, once that one's requests have ended.

    Otherwise the other is unloaded, and this one gets a new id. It needs `--engine vllm`.
    """
    prompt_embeds: bool = field(default=False, repr=False)
    """Its prompt is sent as embeddings, and can have no media. It needs `--engine vllm`."""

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
