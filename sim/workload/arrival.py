"""What every source of requests yields."""

from typing import NamedTuple

from sim.config.limits import MAX_TOKENS

_OWN_TOKENS = (
    1 << 48
)  # Far above any vocabulary, and still exact for JSON readers that use doubles.


class Arrival(NamedTuple):
    time_us: int
    prompt_length: int
    output_length: int
    shared: tuple[tuple[int, int], ...] = ()
    """The runs of tokens with which the prompt begins. The rest is the request's own."""
    abort_after: int | None = None
    output_base: int | None = None
    """Its first output token, if a later prompt may quote the output."""


def own_tokens(index: int) -> tuple[int, int]:
    """Where request `index`'s own prompt and output begin. No other request has those ids."""
    base = _OWN_TOKENS + index * 4 * MAX_TOKENS
    return base, base + 2 * MAX_TOKENS
