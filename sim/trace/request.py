"""A request, as the workload knows it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sim.trace.tokens import ENDLESS, Span, Tokens, stable_hash


class Identity(NamedTuple):
    """Besides its tokens, this tells a request's cache from another's."""

    adapter: str | None = None
    salt: str | None = None
    """It changes no byte, but no prefix hit may cross it."""
    weights: int = 0
    """This is the version of the model's weights."""
    media: tuple[Span, ...] = ()
    """Each span of placeholder tokens has the hash of the image or sound that it stands for."""

    def media_at(self, position: int) -> int | None:
        """Return the hash of the item that a position stands for, if it stands for one."""
        items = (item for first, count, item in self.media if first <= position < first + count)
        return next(items, None)


PLAIN = Identity()


class Adapter(NamedTuple):
    """A server knows an adapter by its name, under which one version is loaded at a time."""

    name: str
    version: int = 0
    load_inplace: bool = False
    """It takes the place of another version without being unloaded first."""

    @property
    def label(self) -> str:
        """An identity names the adapter's weights with this."""
        return f"{self.name} (version {self.version})" if self.version else self.name


@dataclass(frozen=True, slots=True, eq=False)
class Request:
    id: str
    index: int
    """Its place in the workload breaks ties of priority. A dummy request has a negative one."""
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
    """It is false for junk that a worker makes up, which may be NaN."""
    adapter: Adapter | None = None
    """A client asks for the identity's adapter in this way."""
    prompt_embeds: bool = False
    """Its prompt is sent as embeddings, which changes no key or value."""
    content: Tokens = field(init=False, repr=False)
    """Two requests have equal keys and values as far as they have equal content."""

    def __post_init__(self) -> None:
        content = self.tokens
        if self.identity is not PLAIN:
            adapter, _, weights, media = self.identity
            model = stable_hash(adapter, weights) if adapter is not None or weights else 0
            content = content.tinted(model, media)
        object.__setattr__(self, "content", content)

    @property
    def is_dummy(self) -> bool:
        """Say whether a worker made it up, as for warm-up or for padding."""
        return self.index < 0

    @property
    def full_length(self) -> int:
        """Return the length of prompt and output, if no model length cuts it short."""
        return self.prompt_length + min(self.max_tokens, self.stop_after or self.max_tokens)


NOBODY = Request("nobody", -1, 0, Tokens((), -ENDLESS), 0, 0)
"""It stands as the writer of finite bytes that belong to no position. Nobody shares its tokens."""


def dummy(name: str, number: int, finite: bool = False) -> Request:
    """Make up a request, as a worker does. No real one has a negative index or token."""
    return Request(name, -number, 0, Tokens((), -number << 48), 1, 1, finite=finite)


PADDED_ROW = dummy("a padded row", 5)
