"""An arrival is a request of a trace or of synthetic traffic, before it gets its tokens."""

from typing import NamedTuple

from sim.config.limits import MAX_TOKENS

# This lies far above any vocabulary, and is still exact for JSON readers that use doubles.
_OWN_TOKENS = 1 << 48

Shared = tuple[tuple[int, int], ...]


class Arrival(NamedTuple):
    time_us: int
    prompt_length: int
    output_length: int
    shared: Shared = ()
    """The prompt begins with these runs of tokens. The rest is the request's own."""
    abort_after: int | None = None
    output_base: int | None = None
    """This is its first output token, if a later prompt may quote the output."""
    session: int | None = None
    """A trace that has only lengths names a conversation so. `Trace` makes `shared` of it."""


def own_tokens(index: int) -> tuple[int, int]:
    """Return the first ids of a request's own prompt and output. No other request has them."""
    base = _OWN_TOKENS + index * 4 * MAX_TOKENS
    return base, base + 2 * MAX_TOKENS
