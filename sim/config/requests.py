"""The keys of a listed request."""

from dataclasses import dataclass
from typing import Any

from sim.config.limits import MAX_DRAFTS, MAX_STEP, MAX_TOKEN_ID, MAX_TOKENS
from sim.config.rules import BadValue, array, boolean, integer, key, table, text
from sim.config.transfer import steps_of_latency

_size = integer(1, MAX_TOKENS)
_size_or_zero = integer(0, MAX_TOKENS)
_step = integer(0, MAX_STEP)
_token_id = integer(0, MAX_TOKEN_ID)


def _run(value: Any) -> Any:
    if not isinstance(value, list) or len(value) != 2:
        raise BadValue("expected a run [first token, count], as in prompt = [[100, 30]]")
    return _token_id(value[0]), _size_or_zero(value[1])


def _token_or_run(value: Any) -> Any:
    return _run(value) if isinstance(value, list) else (_token_id(value), 1)


def _media_id(value: Any) -> Any:
    """A hash, as a number or in hex digits."""
    try:
        number = int(value, 16) if isinstance(value, str) else value
    except ValueError:
        raise BadValue('expected a hash, as a whole number or in hex digits: "9f86d081"') from None
    return f"{integer(0, (1 << 512) - 1)(number):x}"


@dataclass(frozen=True, kw_only=True)
class Media:
    start: int = key(_size_or_zero)
    count: int = key(_size)
    id: str = key(_media_id)


@dataclass(frozen=True, kw_only=True)
class RequestSpec:
    prompt: tuple[tuple[int, int], ...] = key(array(_run))
    max_tokens: int = key(_size)
    id: str | None = key(text, None)
    arrival: int = key(_step, 0)
    out_base: int | None = key(_token_id, None)
    output: tuple[tuple[int, int], ...] = key(array(_token_or_run), ())
    stop_after: int | None = key(_size, None)
    priority: int = key(integer(-(1 << 63), 1 << 63), 0)
    abort_step: int | None = key(_step, None)
    accept: tuple[int, ...] | None = key(array(integer(0, MAX_DRAFTS), least=1), None)
    adapter: str | None = key(text, None)
    salt: str | None = key(text, None)
    weights: int = key(_step, 0)
    media: tuple[Media, ...] = key(array(table(Media)), ())
    remote: bool | None = key(boolean, None)
    latency: int | None = key(steps_of_latency, None)
    load_fails: bool | None = key(boolean, None)

    def __post_init__(self) -> None:
        if not self.prompt_length:
            raise BadValue("a prompt needs at least one token", "prompt")
        if self.output and self.out_base is not None:
            raise BadValue("cannot be combined with out_base; keep one of them", "output")
        if self.abort_step is not None and self.abort_step < self.arrival:
            raise BadValue(f"lies before the arrival at step {self.arrival}", "abort_step")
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
