"""The keys of a listed request."""

from dataclasses import dataclass
from typing import Any

from sim.scenario.limits import MAX_DRAFTS, MAX_STEP, MAX_TOKEN_ID, MAX_TOKENS
from sim.scenario.rules import BadValue, array, integer, key, text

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

    def __post_init__(self) -> None:
        if not self.prompt_length:
            raise BadValue("a prompt needs at least one token", "prompt")
        if self.output and self.out_base is not None:
            raise BadValue("cannot be combined with out_base; keep one of them", "output")
        if self.abort_step is not None and self.abort_step < self.arrival:
            raise BadValue(f"lies before the arrival at step {self.arrival}", "abort_step")

    @property
    def prompt_length(self) -> int:
        return sum(count for _, count in self.prompt)
