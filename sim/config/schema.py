"""These dataclasses declare the keys of a scenario file. docs/scenarios.md explains them.

Stored sweep journals know a scenario by its repr, so a key that is added stays out of the repr.
"""

from dataclasses import dataclass, field
from math import inf, isnan
from typing import Annotated, Any

from msgspec import Meta

from sim import findings
from sim.caches import groups
from sim.caches.formats import FORMATS, canonical
from sim.caches.groups import DECODER_GROUPS
from sim.config.backends import BACKENDS
from sim.config.calls import CallSpec, check_order
from sim.config.design import Design
from sim.config.design_table import read_design
from sim.config.devices import DEVICES
from sim.config.limits import (
    MAX_BLOCKS,
    MAX_DRAFTS,
    MAX_GROUPS,
    MAX_TOKENS,
    Count,
    DraftCounts,
    Drafts,
    Share,
    Size,
)
from sim.config.requests import RequestSpec
from sim.config.rules import (
    NOT_A_KEY,
    BadValue,
    ReadBy,
    between,
    convert,
    one_of,
    one_or_many,
    within,
)
from sim.config.transfer import Ranks, TransferSpec
from sim.config.worker import WorkerSpec
from sim.config.workload import Workload
from sim.trace.events import HOST

FORMAT_VERSION = 1

KEYS_OF_ONE_KIND = {
    "window": "sliding",
    "chunk": "chunked_local",
    "compress_ratio": "ring",
    "mode": "mamba",
    "speculative_blocks": "mamba",
    "state_bytes": "mamba",
    "checkpoint_alignment": "mamba",
}
PER_LAYER_KEYS = ("k_range", "v_range", "k_scale", "v_scale")
ATTENTION_KEYS = (
    *("mla", "indexer_dtype", "kv_heads", "head_size", "kernel_block_size"),
    *("drafter", "shared_layers"),
)

_KINDS = [str(kind) for kind in groups.DECODER_GROUPS]


def _kind(value: Any) -> Any:
    if value == "mla":
        raise BadValue('an MLA group is written kind = "full", mla = true')
    if value == "indexer":
        raise BadValue("an indexer shares its attention group's table: give that an indexer_dtype")
    return value


def _format(value: Any) -> str:
    return canonical(convert(value, str))


Format = Annotated[str, one_of(FORMATS), ReadBy(_format)]
Range = Annotated[float, Meta(ge=1e-6, le=1e9)]
Ranges = Annotated[tuple[Range, ...], Meta(min_length=1), one_or_many(Range)]
Scales = Annotated[tuple[float, ...], Meta(min_length=1), one_or_many(float)]
FindingKind = Annotated[str, one_of(findings.KINDS)]


@dataclass(frozen=True, kw_only=True)
class GroupSpec:
    kind: Annotated[str, one_of(_KINDS), ReadBy(_kind)]
    block_size: Size | None = None
    dtype: Format = "bf16"
    window: Size | None = None
    chunk: Size | None = None
    compress_ratio: Annotated[int, Meta(ge=1, le=1024)] | None = None
    mode: Annotated[str, one_of(("none", "align"))] | None = None
    speculative_blocks: Drafts | None = None
    layers: Annotated[int, Meta(ge=1, le=4096)] = 1
    mla: bool = False
    indexer_dtype: Format | None = None
    kv_heads: Annotated[int, Meta(ge=1, le=4096)] | None = None
    head_size: Annotated[int, Meta(ge=1, le=1 << 16)] | None = None
    kernel_block_size: Size | None = None
    drafter: bool = False
    shared_layers: Annotated[int, Meta(ge=0, le=4096)] = 0
    state_bytes: Annotated[int, Meta(ge=1, le=1 << 32)] | None = None
    checkpoint_alignment: Count | None = field(default=None, repr=False)
    k_range: Ranges | None = None
    v_range: Ranges | None = None
    k_scale: Scales | None = None
    v_scale: Scales | None = None

    def __post_init__(self) -> None:
        for name, kind in KEYS_OF_ONE_KIND.items():
            given = getattr(self, name) is not None
            if given and self.kind != kind:
                raise BadValue(f"only a {kind} group has this key, and this is {self.kind}", name)
            if not given and self.kind == kind and name in ("window", "chunk"):
                raise BadValue(f"a {kind} group needs this key", name)
        for name in (*ATTENTION_KEYS, *PER_LAYER_KEYS):
            if getattr(self, name) and not self.is_attention:
                raise BadValue(
                    f"only attention groups have this key, and this is {self.kind}", name
                )
        for name in PER_LAYER_KEYS:
            count = len(getattr(self, name) or [0])
            if count not in (1, self.layers):
                raise BadValue(
                    f"has {count} entries, but the group has layers = {self.layers}", name
                )
            if self.mla and name.startswith("v") and getattr(self, name):
                raise BadValue(f"MLA keeps one latent, so k{name[1:]} covers its values too", name)
        for name in ("k_scale", "v_scale"):
            for scale in getattr(self, name) or ():
                # A checkpoint can hold 0, inf or nan. That is a finding, and not bad input.
                if scale not in (0, inf) and not isnan(scale):
                    within(name, between, scale, 1e-30, 1e30)
        if self.dtype == "nvfp4" and not self.is_attention:
            raise BadValue(f"only attention groups can be nvfp4, and this is {self.kind}", "dtype")

    @property
    def is_attention(self) -> bool:
        return DECODER_GROUPS[self.kind].is_attention


DFLASH = "dflash"
OTHER_DRAFT_MODELS = DFLASH, "draft_model"
"""These methods keep a cache, as EAGLE does, but only vLLM's own worker runs them."""


@dataclass(frozen=True, kw_only=True)
class Speculative:
    k: Drafts
    method: Annotated[str, one_of(("ngram", "eagle", *OTHER_DRAFT_MODELS))] = "ngram"
    lookahead_hashes: bool = True
    span: Annotated[int, Meta(ge=1, le=MAX_DRAFTS + 1)] | None = None
    propose: DraftCounts | None = None
    accept: DraftCounts | None = None

    @property
    def usual_span(self) -> int:
        """DFlash's queries are the sampled token and a mask for each draft."""
        return self.k + (self.method == DFLASH)


def _retention(value: Any) -> Any:
    # TOML has no null, so it spells dense retention out.
    return None if value == "dense" else value


def _engine_args(value: Any) -> Any:
    """Text with a dot or a slash could name code to run, which no scenario may do."""
    for name, one in convert(value, dict[str, Any]).items():
        if not (isinstance(one, int | float) or (isinstance(one, str) and one.isidentifier())):
            raise BadValue("expected a number, true, false or one word", name)
    return value


@dataclass(frozen=True, kw_only=True)
class Config:
    groups: Annotated[tuple[GroupSpec, ...], Meta(min_length=1, max_length=MAX_GROUPS)]
    num_blocks: Annotated[int, Meta(ge=1, le=MAX_BLOCKS)]
    max_num_batched_tokens: Size = 8192
    max_num_seqs: Size = 256
    max_model_len: Annotated[int, Meta(ge=2, le=MAX_TOKENS)] = 131072
    prefix_caching: bool = False
    retention_interval: Annotated[Count | None, ReadBy(_retention)] = 0
    chunked_prefill: bool = True
    long_prefill_token_threshold: Count = 0
    reserve_full_isl: bool = True
    watermark: Share = 0.0
    policy: Annotated[str, one_of(("fcfs", "priority"))] = "fcfs"
    async_scheduling: bool = False
    defer_block_free: bool = False
    speculative: Speculative | None = None
    model_dtype: Format = "bf16"
    calculate_kv_scales: bool = False
    checkpoint_kv_dtype: Format | None = None
    sparse_8bit: bool = False
    prefix_match_unit: Size | None = field(default=None, repr=False)
    max_loras: Annotated[int, Meta(ge=1, le=64)] = field(default=1, repr=False)
    decode_context_parallel_size: Ranks = field(default=1, repr=False)
    pipeline_parallel_size: Ranks = field(default=1, repr=False)
    engine_args: Annotated[dict[str, Any], ReadBy(_engine_args)] | None = field(
        default=None, repr=False, hash=False
    )

    def __post_init__(self) -> None:
        if FORMATS[self.model_dtype].quantised:
            raise BadValue("a model computes in bf16, fp16 or fp32", "model_dtype")
        if self.checkpoint_kv_dtype and not FORMATS[self.checkpoint_kv_dtype].quantised:
            raise BadValue("expected a quantised format, or no such key", "checkpoint_kv_dtype")
        for index, group in enumerate(self.groups):
            if group.drafter and not self.lookahead_slots:
                needs = 'needs speculative = { k = ..., method = "eagle" }'
                raise BadValue(needs, "groups", index, "drafter", needs="speculative")

    @property
    def max_drafts(self) -> int:
        return self.speculative.k if self.speculative else 0

    @property
    def lookahead_slots(self) -> int:
        """The drafter writes this many positions after a row."""
        drafting = self.speculative
        if drafting is None or drafting.method == "ngram" or not drafting.k:
            return 0
        return drafting.span or drafting.usual_span

    @property
    def has_unusual_span(self) -> bool:
        drafting = self.speculative
        return drafting is not None and self.lookahead_slots not in (0, drafting.usual_span)

    @property
    def other_draft_model(self) -> str | None:
        """Return the method, if it is one of `OTHER_DRAFT_MODELS` and makes any drafts."""
        method = self.speculative.method if self.speculative and self.speculative.k else None
        return method if method in OTHER_DRAFT_MODELS else None

    @property
    def hash_lookahead(self) -> int:
        """A block's cache key covers this many tokens after the block."""
        wanted = self.speculative is not None and self.speculative.lookahead_hashes
        return int(wanted and self.prefix_caching and self.lookahead_slots > 0)

    @property
    def eagle_block_drop(self) -> bool:
        """Without that lookahead, EAGLE must recompute the last block of a hit."""
        return self.lookahead_slots > 0 and not self.hash_lookahead


def _device(value: Any) -> Any:
    return convert(value, str).lower()


@dataclass(frozen=True, kw_only=True)
class Kernel:
    loads: Annotated[str, one_of(("page", "tile", "exact"))] = "page"
    tile: Annotated[int, Meta(ge=2, le=1024)] = 32
    backend: Annotated[str, one_of(BACKENDS)] | None = None
    device: Annotated[str, one_of(DEVICES), ReadBy(_device)] | None = None
    block_sizes: Annotated[tuple[Size, ...], Meta(min_length=1)] | None = None
    mamba_backend: Annotated[str, one_of(("gdn", "mamba2"))] = field(default="gdn", repr=False)


@dataclass(frozen=True, kw_only=True)
class Expect:
    finding: FindingKind | None = None
    refused: bool = False
    also: tuple[FindingKind, ...] = field(default=(), repr=False)
    """These are further kinds that the expected finding brings with it."""

    def __post_init__(self) -> None:
        if self.also and not self.finding:
            raise BadValue("needs the finding that these follow from", "also")
        if self.finding and self.refused:
            raise BadValue("a run has a finding or is refused, never both")

    @property
    def outcome(self) -> str:
        return self.finding or ("refused" if self.refused else "clean")

    @property
    def outcomes(self) -> set[str]:
        return {self.outcome, *self.also}


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """`sim.load` makes a validated scenario. Only `name` and `description` are public."""

    config: Config
    name: str = ""
    description: str = ""
    source: str = ""
    seed: int = 0
    design: Annotated[Design, ReadBy(read_design)] = Design()
    kernel: Kernel = Kernel()
    worker: WorkerSpec = WorkerSpec()
    transfer: TransferSpec | None = None
    requests: tuple[RequestSpec, ...] = ()
    calls: tuple[CallSpec, ...] = field(default=(), repr=False)
    workload: Workload = Workload()
    expect: Expect = Expect()
    path: str | None = field(default=None, compare=False, metadata=NOT_A_KEY)
    recorded: bool = field(default=False, metadata=NOT_A_KEY)
    """Its file is a recording."""
    variants: tuple[str, ...] = field(default=(), compare=False, metadata=NOT_A_KEY)
    settings: Any = field(default=None, compare=False, repr=False, metadata=NOT_A_KEY)
    """These are the dotted keys and values that `load` laid over the file, if any."""

    def __post_init__(self) -> None:
        within("seed", between, self.seed, 0, (1 << 64) - 1)
        within("calls", check_order, self.calls)
        sources = {
            "requests": self.requests,
            "workload.trace": self.workload.trace,
            "workload.synthetic": self.workload.synthetic,
        }
        given = [name for name, source in sources.items() if source]
        if len(given) > 1:
            raise BadValue(f"cannot be combined with {given[0]}; keep one of them", given[1])
        if self.transfer and self.transfer.source == HOST and not self.config.prefix_caching:
            needs = "host memory extends the prefix cache, so it needs config.prefix_caching = true"
            raise BadValue(needs, "transfer", "source", needs="prefix_caching")
        seen: set[str] = set()
        for index, name in enumerate(self.request_ids):
            if name in seen:
                raise BadValue(f"{name!r} names two requests", "requests", index, "id")
            seen.add(name)

    @property
    def input_files(self) -> tuple[str | None, ...]:
        return self.path, self.workload.trace

    @property
    def request_ids(self) -> list[str]:
        return [spec.id or f"r{index}" for index, spec in enumerate(self.requests)]
