"""These lines of an event file are no events: its start and end, requests, codecs and drafts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Annotated, Any

from msgspec import NODEFAULT, Meta, Struct, ValidationError, convert
from msgspec.structs import replace

from sim.caches.codecs import Codec, Codecs, LayerCache
from sim.caches.formats import FORMATS, canonical
from sim.caches.groups import GROUPS, ChunkedLocal, Group, SlidingWindow
from sim.errors import excerpt, suggest
from sim.trace.events import Pool, Tier
from sim.trace.request import PLAIN, Identity, Request
from sim.trace.tokens import ENDLESS, Tokens

FORMAT_VERSION = 1
MAX_BLOCKS, MAX_POSITION, MAX_LAYERS = 1 << 23, 1 << 24, 4096
Line = dict[str, Any]
Count = Annotated[int, Meta(ge=0, le=MAX_POSITION)]
TokenList = list[int | tuple[int, Count]]
"""Each entry is a token, or a first token and how many count up from it."""

_SCALE_SOURCES = ("default", "checkpoint", "calibrated")


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def value_of(line: Line, key: str, kind: Any, default: Any = NODEFAULT) -> Any:
    """Return a key's value as this type, or else its default."""
    if key not in line:
        require(default is not NODEFAULT, f"{key}: this key is required")
        return default
    try:
        return convert(line[key], kind)
    except ValidationError as error:
        raise ValueError(f"{key}: {error}") from None


@contextmanager
def within(place: str, raising: type[Exception] = ValueError) -> Iterator[None]:
    """Put `place` in front of any complaint about the input."""
    try:
        yield
    except (ValueError, ValidationError, RecursionError) as error:
        raise raising(f"{place}: {error}") from None


class StartLine(Struct, forbid_unknown_fields=True):
    """This is the first line."""

    version: int
    """kvsan refuses a version that it does not know."""
    pools: Annotated[list[Line], Meta(min_length=1)]
    """There is a pool for each rank, node or tier that is logged, or for each layer of them.

    The first is the server's own, which the summary counts.
    """

    def declared_pools(self) -> tuple[Pool, ...]:
        pools: dict[str, Pool] = {}
        for index, given in enumerate(self.pools):
            with within(f"pool {index}"):
                pool = _pool(given)
                require(pool.name not in pools, f"name: an earlier pool is {excerpt(pool.name)}")
            pools[pool.name] = pool
        return tuple(pools.values())


class EndLine(Struct, forbid_unknown_fields=True):
    """This is the last line, without which the file counts as cut off."""

    stopped: bool = False
    """The engine ran on, unlogged."""


class Media(Struct, forbid_unknown_fields=True):
    start: Count
    """The item begins at this position of the prompt."""
    count: Count
    """It has so many positions."""
    id: Annotated[str, Meta(pattern="^[0-9a-fA-F]{1,128}$")]
    """This is its hash, in hexadecimal."""


class IdentityKeys(Struct, kw_only=True, forbid_unknown_fields=True):
    adapter: str | None = None
    """This is the name of its adapter. Requests that differ in it may share no block."""
    salt: str | None = None
    """This is its cache salt, likewise."""
    weights: int = 0
    """This is the version of the weights, likewise."""
    media: list[Media] = []
    """These are the images or sounds in the prompt, in order."""

    def identity(self, prompt_length: int) -> Identity:
        media = tuple((one.start, one.count, int(one.id, 16)) for one in self.media)
        ends = [0, *(start + count for start, count, _ in media)]
        in_order = all(end <= one.start for end, one in zip(ends, self.media, strict=False))
        fits = ends[-1] <= prompt_length
        require(in_order and fits, "media: they must lie in order in the prompt")
        identity = Identity(self.adapter, self.salt, self.weights, media)
        return PLAIN if identity == PLAIN else identity


class RequestLine(IdentityKeys):
    """It declares a request, before any other line names that.

    Tokens matter only where requests share blocks, so any one-to-one renaming of them will do. For
    an encoder cache, each image or sound is a request of its own, with a token for each position of
    the encoder's output, and equal tokens for equal inputs.
    """

    id: str
    """No other request of the file has this string."""
    prompt: TokenList = []
    """These are token ids, of which `[100, 6]` stands for 100 to 105.

    Only a dummy may have none.
    """
    output: TokenList = []
    """These are the sampled tokens, unless `accept` lines give them.

    They are needed if a later prompt can hit them, as the next turn of a chat does.
    """
    out_base: int | None = None
    """After the tokens that are given, the output counts up from this id.

    By default it is like no other request's.
    """
    dummy: bool = False
    """The worker made the request up, for warm-up or for padding."""
    finite: bool = False
    """A dummy's keys and values cannot be NaN."""

    def request(self, index: int, sampled: TokenList) -> Request:
        """`sampled` has the tokens of its `accept` lines. Later output is like no other's."""
        require(not (self.output and sampled), "output: its accept lines give tokens too")
        runs = [(t, 1) if isinstance(t, int) else t for t in (*self.prompt, *self.output, *sampled)]
        length = sum(count for _, count in runs[: len(self.prompt)])
        require(length or self.dummy, "prompt: a request needs at least one token")
        require(length <= MAX_POSITION, f"prompt: it may have {MAX_POSITION:,} tokens at most")
        own_output = -ENDLESS + (index << 32)
        return Request(
            id=self.id,
            index=-1 - index if self.dummy else index,
            arrival_us=0,
            tokens=Tokens(runs, own_output if self.out_base is None else self.out_base),
            prompt_length=length,
            max_tokens=MAX_POSITION,
            identity=self.identity(length),
            finite=self.finite or not self.dummy,
        )


class AcceptLine(Struct, forbid_unknown_fields=True):
    """It gives the sampler's outcome for a row, in the row's step, and at most once."""

    request: str
    """The row is this request's."""
    drafts: Count = 0
    """So many drafts are kept."""
    nodes: tuple[Count, ...] = ()
    """These nodes of a tree are kept, from the root down. A `copy` then moves them into line."""
    tokens: TokenList = []
    """These are added to the request's output."""


class CodecsLine(Struct, forbid_unknown_fields=True):
    """It names the formats and scales that a kernel is given."""

    id: int
    """Accesses refer to this integer."""
    layers: list[Line]
    """It has a codec for each of a group's `caches`."""

    def codecs(self) -> Codecs:
        return tuple(map(_codec, self.layers))


def _pool(given: Line) -> Pool:
    groups = []
    for index, group in enumerate(value_of(given, "groups", list[Line])):
        with within(f"group {index}"):
            groups.append(_group(group))
    require(groups, "groups: a pool needs at least one")
    is_sized = any(group.page_bytes or group.state_bytes or group.token_bytes for group in groups)
    require(not is_sized or all(g.page_bytes for g in groups), "page_bytes: every group needs it")
    if given.get("tier") != Tier.HOST:
        given.setdefault("tiles", [g.kernel_block_size if g.is_attention else 1 for g in groups])
    pool = replace(convert({"name": "device", **given, "groups": []}, Pool), groups=tuple(groups))
    require(0 < pool.num_blocks <= MAX_BLOCKS, f"num_blocks: it must be from 1 to {MAX_BLOCKS:,}")
    is_whole = len(pool.tiles) == len(groups) and min(pool.tiles) > 0
    require(is_whole or not pool.tiles, "tiles: each group needs a size of at least 1")
    return pool


def _group(given: Line) -> Group:
    kind = value_of(given, "kind", str)
    if kind not in GROUPS:
        raise ValueError(f"kind: unknown kind {excerpt(kind)}; {suggest(kind, map(str, GROUPS))}")
    del given["kind"]
    _require_keys(given, Group, "a group")
    codec = _codec({"dtype": given.get("dtype", "bf16")})
    layers = value_of(given, "layers", Annotated[int, Meta(ge=1, le=MAX_LAYERS)], 1)
    caches = [*map(_cache, value_of(given, "caches", list[Line], []))]
    if GROUPS[kind].is_attention:
        caches = caches or [LayerCache(layer, codec) for layer in range(layers)]
    else:
        require(not caches, f"caches: a {kind} group has none")
    given.setdefault("kernel_block_size", value_of(given, "block_size", int))
    group = convert(given | {"dtype": codec.dtype, "caches": caches}, GROUPS[kind])
    positive = ["block_size", "kernel_block_size", "compress_ratio", "offset_bits"]
    for key, owner in (("window", SlidingWindow), ("chunk", ChunkedLocal)):
        if isinstance(group, owner):
            positive.append(key)
        else:
            require(not getattr(group, key), f"{key}: only a {owner.kind} group has one")
    for key in positive:
        require(0 < getattr(group, key) <= MAX_POSITION, f"{key}: a {kind} group needs 1 or more")
    return group


def _cache(given: Line) -> LayerCache:
    _require_keys(given, LayerCache, "a cache")
    return convert(given | {"asked": _codec(value_of(given, "asked", Line))}, LayerCache)


def _codec(given: Line) -> Codec:
    _require_keys(given, Codec, "a codec")
    codec = convert(given, Codec)
    dtype = canonical(codec.dtype)
    if dtype not in FORMATS:
        raise ValueError(f"dtype: unknown format {excerpt(dtype)}; {suggest(dtype, FORMATS)}")
    require(codec.source in _SCALE_SOURCES, f"source: choose from {', '.join(_SCALE_SOURCES)}")
    return Codec(dtype, codec.scales, codec.source)


def _require_keys(given: Line, record: type, name: str) -> None:
    """msgspec passes over the unknown keys of a dataclass, which would hide a misspelling."""
    keys = [field.name for field in fields(record)]
    for key in given:
        if key not in keys:
            raise ValueError(f"{name} has no key {excerpt(key)}; {suggest(key, keys)}")
