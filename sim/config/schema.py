"""Every key of a scenario file, with its rule and default. docs/scenarios.md explains them."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from sim import findings
from sim.caches import groups
from sim.caches.formats import FORMATS, canonical
from sim.config.backends import BACKENDS
from sim.config.design import Design
from sim.config.design_table import read_design
from sim.config.devices import DEVICES
from sim.config.limits import MAX_BLOCKS, MAX_DRAFTS, MAX_GROUPS, MAX_TOKENS
from sim.config.requests import RequestSpec
from sim.config.rules import (
    BadValue,
    array,
    boolean,
    choice,
    integer,
    key,
    number,
    one_or_many,
    prepared,
    table,
    text,
)
from sim.config.transfer import TransferSpec
from sim.config.worker import WorkerSpec
from sim.config.workload import Workload
from sim.trace.ops import HOST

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

_size = integer(1, MAX_TOKENS)
_size_or_zero = integer(0, MAX_TOKENS)
_share = number(0, 1)
_format = prepared(lambda value: canonical(text(value)), choice(FORMATS))
_ranges = one_or_many(number(1e-6, 1e9))


def _scale(value: Any) -> float:
    """A checkpoint can hold 0, inf or nan. That is a finding, and not bad input."""
    unusable = isinstance(value, Real) and (value != value or value in (0, float("inf")))
    return float(value if unusable and value is not False else number(1e-30, 1e30)(value))


def _kind(value: Any) -> Any:
    if value == "mla":
        raise BadValue('an MLA group is written kind = "full", mla = true')
    if value == "indexer":
        raise BadValue("an indexer shares its attention group's table: give that an indexer_dtype")
    return choice([str(kind) for kind in groups.DECODER_GROUPS])(value)


@dataclass(frozen=True, kw_only=True)
class GroupSpec:
    kind: str = key(_kind)
    block_size: int | None = key(_size, None)
    dtype: str = key(_format, "bf16")
    window: int | None = key(_size, None)
    chunk: int | None = key(_size, None)
    compress_ratio: int | None = key(integer(1, 1024), None)
    mode: str | None = key(choice(("none", "align")), None)
    speculative_blocks: int | None = key(integer(0, MAX_DRAFTS), None)
    layers: int = key(integer(1, 4096), 1)
    mla: bool = key(boolean, False)
    indexer_dtype: str | None = key(_format, None)
    kv_heads: int | None = key(integer(1, 4096), None)
    head_size: int | None = key(integer(1, 1 << 16), None)
    kernel_block_size: int | None = key(_size, None)
    drafter: bool = key(boolean, False)
    shared_layers: int = key(integer(0, 4096), 0)
    state_bytes: int | None = key(integer(1, 1 << 32), None)
    checkpoint_alignment: int | None = key(_size_or_zero, None, repr=False)
    k_range: tuple[float, ...] | None = key(_ranges, None)
    v_range: tuple[float, ...] | None = key(_ranges, None)
    k_scale: tuple[float, ...] | None = key(one_or_many(_scale), None)
    v_scale: tuple[float, ...] | None = key(one_or_many(_scale), None)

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
        if self.dtype == "nvfp4" and not self.is_attention:
            raise BadValue(f"only attention groups can be nvfp4, and this is {self.kind}", "dtype")

    @property
    def is_attention(self) -> bool:
        return self.kind not in ("mamba", "ring")


@dataclass(frozen=True, kw_only=True)
class Speculative:
    k: int = key(integer(0, MAX_DRAFTS))
    method: str = key(choice(("ngram", "eagle")), "ngram")
    lookahead_hashes: bool = key(boolean, True)
    span: int | None = key(integer(1, MAX_DRAFTS + 1), None)
    propose: tuple[int, ...] | None = key(array(integer(0, MAX_DRAFTS), least=1), None)
    accept: tuple[int, ...] | None = key(array(integer(0, MAX_DRAFTS), least=1), None)


def _retention(value: Any) -> Any:
    # TOML has no null, so it spells dense retention out.
    return None if value in (None, "dense") else _size_or_zero(value)


@dataclass(frozen=True, kw_only=True)
class Config:
    groups: tuple[GroupSpec, ...] = key(array(table(GroupSpec), least=1, most=MAX_GROUPS))
    num_blocks: int = key(integer(1, MAX_BLOCKS))
    max_num_batched_tokens: int = key(_size, 8192)
    max_num_seqs: int = key(_size, 256)
    max_model_len: int = key(integer(2, MAX_TOKENS), 131072)
    prefix_caching: bool = key(boolean, False)
    retention_interval: int | None = key(_retention, 0)
    chunked_prefill: bool = key(boolean, True)
    long_prefill_token_threshold: int = key(_size_or_zero, 0)
    reserve_full_isl: bool = key(boolean, True)
    watermark: float = key(_share, 0.0)
    policy: str = key(choice(("fcfs", "priority")), "fcfs")
    async_scheduling: bool = key(boolean, False)
    defer_block_free: bool = key(boolean, False)
    speculative: Speculative | None = key(table(Speculative), None)
    model_dtype: str = key(_format, "bf16")
    calculate_kv_scales: bool = key(boolean, False)
    checkpoint_kv_dtype: str | None = key(_format, None)
    sparse_8bit: bool = key(boolean, False)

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
        """How many positions after a row the drafter writes."""
        drafting = self.speculative
        if drafting is None or drafting.method != "eagle" or not drafting.k:
            return 0
        return drafting.span or drafting.k

    @property
    def hash_lookahead(self) -> int:
        """Tokens after a block that its cache key covers."""
        wanted = self.speculative is not None and self.speculative.lookahead_hashes
        return int(wanted and self.prefix_caching and self.lookahead_slots > 0)

    @property
    def eagle_block_drop(self) -> bool:
        """Without that lookahead, EAGLE must recompute the last block of a hit."""
        return self.lookahead_slots > 0 and not self.hash_lookahead


@dataclass(frozen=True, kw_only=True)
class Kernel:
    loads: str = key(choice(("page", "tile", "exact")), "page")
    tile: int = key(integer(2, 1024), 32)
    backend: str | None = key(choice(BACKENDS), None)
    device: str | None = key(prepared(lambda name: text(name).lower(), choice(DEVICES)), None)
    block_sizes: tuple[int, ...] | None = key(array(_size, least=1), None)


@dataclass(frozen=True, kw_only=True)
class Expect:
    finding: str | None = key(choice(findings.KINDS), None)
    refused: bool = key(boolean, False)
    also: tuple[str, ...] = key(array(choice(findings.KINDS)), (), repr=False)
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
    """A validated scenario. Make one with `sim.load`; only `name` and `description` are public."""

    config: Config = key(table(Config))
    name: str = key(text, "")
    description: str = key(text, "")
    source: str = key(text, "")
    seed: int = key(integer(0, (1 << 64) - 1), 0)
    design: Design = key(read_design, Design())
    kernel: Kernel = key(table(Kernel), Kernel())
    worker: WorkerSpec = key(table(WorkerSpec), WorkerSpec())
    transfer: TransferSpec | None = key(table(TransferSpec), None)
    requests: tuple[RequestSpec, ...] = key(array(table(RequestSpec)), ())
    workload: Workload = key(table(Workload), Workload())
    expect: Expect = key(table(Expect), Expect())
    path: str | None = field(default=None, compare=False)
    recorded: bool = False
    """Its file is a recording."""
    variants: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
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
