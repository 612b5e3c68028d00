"""A request, as the workload knows it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sim.trace.tokens import Span, Tokens, stable_hash


class Identity(NamedTuple):
    """All that tells a request's cache from another's, besides its tokens."""

    adapter: str | None = None
    salt: str | None = None
    """It changes no byte, but no prefix hit may cross it."""
    weights: int = 0
    """The version of the model's weights."""
    media: tuple[Span, ...] = ()
    """Placeholder tokens, each span with the hash of the image or sound that it stands for."""


PLAIN = Identity()


@dataclass(frozen=True, slots=True, eq=False)
class Request:
    id: str
    index: int
    """Its place in the workload, which breaks ties of priority."""
    arrival_us: int
    tokens: Tokens
    prompt_length: int
    max_tokens: int
    priority: int = 0
    stop_after: int | None = None
    """This output token is a stop token."""
    abort_after: int | None = None
    """The client gives up this many steps after the request joins."""
    identity: Identity = PLAIN
    finite: bool = True
    """False for the junk that a worker makes up, which may be NaN."""
    content: Tokens = field(init=False, repr=False)
    """What its keys and values depend on. Two requests' are equal as far as this is."""

    def __post_init__(self) -> None:
        content = self.tokens
        if self.identity is not PLAIN:
            adapter, _, weights, media = self.identity
            model = stable_hash(adapter, weights) if adapter is not None or weights else 0
            content = content.tinted(model, media)
        object.__setattr__(self, "content", content)

    @property
    def full_length(self) -> int:
        """Prompt and output, if no model length cuts it short."""
        return self.prompt_length + min(self.max_tokens, self.stop_after or self.max_tokens)
