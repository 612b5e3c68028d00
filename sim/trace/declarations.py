"""These lines of an event file are no events: pools, requests, codecs and accepted drafts."""

from dataclasses import fields
from typing import Annotated, Any

from msgspec import Meta, Struct, convert
from msgspec.structs import replace

from sim.caches.codecs import Codec, Codecs, LayerCache
from sim.caches.formats import FORMATS, canonical
from sim.caches.groups import GROUPS, ChunkedLocal, Group, SlidingWindow
from sim.errors import excerpt, suggest
from sim.trace.events import Pool, Tier
from sim.trace.request import PLAIN, Identity, Request
from sim.trace.tokens import ENDLESS, Tokens

MAX_BLOCKS, MAX_POSITION, MAX_LAYERS = 1 << 23, 1 << 24, 4096
Count = Annotated[int, Meta(ge=0, le=MAX_POSITION)]
TokenList = list[int | tuple[int, Count]]
"""Each entry is a token, or a first token and how many count up from it."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


class Media(Struct, forbid_unknown_fields=True):
    start: Count
    count: Count
    id: Annotated[str, Meta(pattern="^[0-9a-fA-F]{1,128}$")]


class RequestLine(Struct, forbid_unknown_fields=True):
    id: str
    prompt: TokenList = []
    output: TokenList = []
    out_base: int | None = None
    adapter: str | None = None
    salt: str | None = None
    weights: int = 0
    media: list[Media] = []
    dummy: bool = False
    finite: bool = False

    def request(self, index: int, sampled: TokenList) -> Request:
        """`sampled` has the tokens of its `accept` lines. Later output is like no other's."""
        require(self.prompt or self.dummy, "prompt: a request needs at least one token")
        require(not (self.output and sampled), "output: its accept lines give tokens too")
        runs = [(t, 1) if isinstance(t, int) else t for t in (*self.prompt, *self.output, *sampled)]
        length = sum(count for _, count in runs[: len(self.prompt)])
        require(length <= MAX_POSITION, f"prompt: it may have {MAX_POSITION:,} tokens at most")
        media = tuple((one.start, one.count, int(one.id, 16)) for one in self.media)
        ends = [0, *(start + count for start, count, _ in media)]
        in_order = all(end <= one.start for end, one in zip(ends, self.media, strict=False))
        require(in_order and ends[-1] <= length, "media: they must lie in order in the prompt")
        identity = Identity(self.adapter, self.salt, self.weights, media)
        own_output = -ENDLESS + (index << 32)
        return Request(
            id=self.id,
            index=-1 - index if self.dummy else index,
            arrival_us=0,
            tokens=Tokens(runs, own_output if self.out_base is None else self.out_base),
            prompt_length=length,
            max_tokens=MAX_POSITION,
            identity=PLAIN if identity == PLAIN else identity,
            finite=self.finite or not self.dummy,
        )


class AcceptLine(Struct, forbid_unknown_fields=True):
    request: str
    step: int
    drafts: Count = 0
    nodes: tuple[Count, ...] = ()
    tokens: TokenList = []


class CodecsLine(Struct, forbid_unknown_fields=True):
    id: int
    layers: Codecs

    def __post_init__(self) -> None:
        for codec in self.layers:
            _require_codec(codec)


def pool_from(line: Any) -> Pool:
    given = convert(line, dict[str, Any])
    groups = [*map(_group, convert(given.get("groups", []), list[dict[str, Any]]))]
    require(groups, "groups: a pool needs at least one")
    if given.get("tier") != Tier.HOST:
        given.setdefault("tiles", [g.kernel_block_size if g.is_attention else 1 for g in groups])
    pool = replace(convert({"name": "device", **given, "groups": []}, Pool), groups=tuple(groups))
    require(0 < pool.num_blocks <= MAX_BLOCKS, f"num_blocks: it must be from 1 to {MAX_BLOCKS:,}")
    is_whole = len(pool.tiles) == len(groups) and min(pool.tiles) > 0
    require(is_whole or not pool.tiles, "tiles: each group needs a size of at least 1")
    return pool


def _group(given: dict[str, Any]) -> Group:
    kind = str(given.pop("kind", ""))
    require(
        kind in GROUPS, f"kind: unknown kind {excerpt(kind)}; {suggest(kind, map(str, GROUPS))}"
    )
    keys = [field.name for field in fields(Group)]
    for key in given.keys() - keys:
        raise ValueError(f"a group has no key {excerpt(key)}; {suggest(key, keys)}")
    dtype = canonical(str(given.get("dtype", "bf16")))
    _require_codec(Codec(dtype))
    given = {"kernel_block_size": given.get("block_size"), **given, "dtype": dtype}
    layers = convert(given.get("layers", 1), Annotated[int, Meta(ge=1, le=MAX_LAYERS)])
    if GROUPS[kind].is_attention:
        given.setdefault("caches", [LayerCache(layer, Codec(dtype)) for layer in range(layers)])
    group = convert(given, GROUPS[kind])
    positive = ["block_size", "kernel_block_size", "compress_ratio", "offset_bits"]
    positive += {SlidingWindow: ["window"], ChunkedLocal: ["chunk"]}.get(type(group), [])
    for key in positive:
        require(0 < getattr(group, key) <= MAX_POSITION, f"{key}: a {kind} group needs 1 or more")
    for cache in group.caches:
        _require_codec(cache.asked)
    return group


def _require_codec(codec: Codec) -> None:
    dtype, sources = codec.dtype, ("default", "checkpoint", "calibrated")
    require(dtype in FORMATS, f"dtype: unknown format {excerpt(dtype)}; {suggest(dtype, FORMATS)}")
    require(codec.source in sources, f"source: choose from {', '.join(sources)}")
