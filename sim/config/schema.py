"""These dataclasses declare the keys of a scenario file. `kvsan explain` prints their docstrings.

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
    """The keys from `mla` on are for attention groups, unless they name Mamba."""

    kind: Annotated[str, one_of(_KINDS), ReadBy(_kind)]
    """It decides which earlier positions a token needs: `kvsan explain kinds` has the rules."""
    block_size: Size | None = None
    """A block holds so many tokens. For a ring, this is its capacity.

    If it is left out, it is 16, or what `design.block_sizing` chooses for a named backend, raised
    until a page holds a Mamba state. It is then multiplied so that pages are equal, and a page that
    is still smaller is padded. A ring takes it from `design.ring_sizing`. Mamba takes the smallest
    attention block size in mode align, and `max_model_len` in mode none.
    """
    dtype: Format = "bf16"
    """The user asks for the cache to be stored in this format."""
    window: Size | None = None
    """A sliding group needs it. A token sees so many positions, itself included."""
    chunk: Size | None = None
    """A chunked_local group needs it. A token sees from the start of its chunk of this size."""
    compress_ratio: Annotated[int, Meta(ge=1, le=1024)] | None = None
    """A ring pools so many raw keys into one, by default 1."""
    mode: Annotated[str, one_of(("none", "align"))] | None = None
    """Mamba keeps one state under none, and under align also those at block boundaries.

    Prefix caching needs align, and makes it the default. The built-in engine cannot run align
    beside other block sizes, which needs hits inside a block and copy on write.

    With `k` at least the block size, align's states are `unchecked`.
    """
    speculative_blocks: Drafts | None = None
    """Mamba takes so many more blocks for the states of drafts, by default `k`."""
    layers: Annotated[int, Meta(ge=1, le=4096)] = 1
    """So many layers share the group's block table."""
    mla: bool = False
    """A slot holds one latent under one scale, and no separate key and value."""
    indexer_dtype: Format | None = None
    """Each layer also keeps a sparse-attention indexer's keys, in this format.

    kvsan checks the format in which they are written and read, and no leftovers in or from them. In
    vLLM, other groups' pages do overlay an indexer's.
    """
    kv_heads: Annotated[int, Meta(ge=1, le=4096)] | None = None
    """With `head_size`, it gives a token's bytes. The default is 8, or 1 for MLA."""
    head_size: Annotated[int, Meta(ge=1, le=1 << 16)] | None = None
    """The default is 128, or 576 for MLA. If it is given, it also selects known-bad kernels."""
    kernel_block_size: Size | None = None
    """The kernel is given blocks of this size. By default `[kernel]` decides."""
    drafter: bool = False
    """This is EAGLE's own cache, in which a position depends on the next token too.

    After each row, `span` guesses are written to it. Under dflash or draft_model it must be a full
    group, and a position depends on no later token.
    """
    shared_layers: Annotated[int, Meta(ge=0, le=4096)] = 0
    """So many further layers read this cache, and write none."""
    state_bytes: Annotated[int, Meta(ge=1, le=1 << 32)] | None = None
    """One layer's Mamba state has this size, which a page must hold."""
    checkpoint_alignment: Count | None = field(default=None, repr=False)
    """Mamba's prefill kernel can also store the state after any multiple of so many tokens.

    Those count from the row's start. That saves a step in align mode, and vLLM does so with 1 for
    Mamba 2. It is SGLang's `mamba_chunk_size`. The built-in engine does not follow it.
    """
    k_range: Ranges | None = None
    """Keys reach this magnitude, by default 3. Give one number, or one for each layer."""
    v_range: Ranges | None = None
    """Values reach this magnitude, likewise."""
    k_scale: Scales | None = None
    """The checkpoint has this scale for keys. Give one number, or one for each layer."""
    v_scale: Scales | None = None
    """The checkpoint has this scale for values, likewise."""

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
    """A request gets at most so many drafts in a step."""
    method: Annotated[str, one_of(("ngram", "eagle", *OTHER_DRAFT_MODELS))] = "ngram"
    """All but ngram reserve `span` more slots for the drafter's own cache.

    Only `--engine vllm` follows dflash and draft_model.
    """
    lookahead_hashes: bool = True
    """EAGLE's cache keys cover one more token. If not, a hit drops its last block.

    The built-in engine can turn it off only for one full or sliding group. vLLM 0.26 and 0.27 have
    no such hashes, and from 0.35 they cannot be turned off.
    """
    span: Annotated[int, Meta(ge=1, le=MAX_DRAFTS + 1)] | None = None
    """The drafter writes so many positions after a row: by default `k`, or `k + 1` for dflash.

    On the built-in engine, eagle with `k + 1` stands for DFlash.
    """
    propose: DraftCounts | None = None
    """Request `i` gets `propose[(step + i) % len]` drafts, and by default `k`."""
    accept: DraftCounts | None = None
    """At most `accept[(step + i) % len]` are accepted. By default `workload.acceptance` decides."""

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
    """The built-in scheduler treats these options as vLLM 0.33.0 does, faults included."""

    groups: Annotated[tuple[GroupSpec, ...], Meta(min_length=1, max_length=MAX_GROUPS)]
    """A KV cache group is a set of layers with one block table. All draw on one pool."""
    num_blocks: Annotated[int, Meta(ge=1, le=MAX_BLOCKS)]
    """The pool has so many equal blocks, of which block 0 is the null block."""
    max_num_batched_tokens: Size = 8192
    """This is the token budget of a step."""
    max_num_seqs: Size = 256
    """At most so many requests run at once."""
    max_model_len: Annotated[int, Meta(ge=2, le=MAX_TOKENS)] = 131072
    """A request has at most so many tokens, prompt and output together."""
    prefix_caching: bool = False
    """Requests reuse the blocks of equal prefixes.

    A run is then refused unless `retention_interval` is a multiple of the lcm of all block sizes,
    and a chunked-local block size equals that lcm and divides its chunk. A ring is never cached, so
    a hit that does not end at a multiple of its `compress_ratio` is a wrong read.
    """
    retention_interval: Annotated[Count | None, ReadBy(_retention)] = 0
    """Sliding and Mamba groups keep a window or state cached every so many tokens.

    With 0 they do so only at the prompt's end and where it left a cached prefix. With "dense" or
    null they do so everywhere.
    """
    chunked_prefill: bool = True
    """A prompt may be split over several steps."""
    long_prefill_token_threshold: Count = 0
    """While there are other requests, a row has at most so many tokens, unless this is 0."""
    reserve_full_isl: bool = True
    """A request is admitted only if its whole prompt would fit."""
    watermark: Share = 0.0
    """Admission leaves this share of the pool free."""
    policy: Annotated[str, one_of(("fcfs", "priority"))] = "fcfs"
    """Requests are served in their order of arrival, or by their `priority`."""
    async_scheduling: bool = False
    """Each step is scheduled before the output of the last one has arrived."""
    defer_block_free: bool = False
    """A request's blocks are held while it has a row in flight.

    With transfers, the default design does so anyway.
    """
    speculative: Speculative | None = None
    """This table turns speculative decoding on."""
    model_dtype: Format = "bf16"
    """The model computes in this format, which cannot be a quantised one."""
    calculate_kv_scales: bool = False
    """A quantised layer calibrates its scales on the first pass.

    That pass shows 50% to 100% of the layer's range. Its largest key goes to 200/448 of the
    format's range and its largest value to 100/448, as in vLLM. Without calibration the scales are
    the checkpoint's, or else 1.0. Rings, Mamba states and indexers are never scaled.
    """
    checkpoint_kv_dtype: Format | None = None
    """The checkpoint's static quantisation config names this format.

    Unless a group gives scales, the checkpoint's fit its ranges exactly to that format.
    """
    sparse_8bit: bool = False
    """It switches on the 8-bit layouts for sparse attention, as on Ascend."""
    prefix_match_unit: Size | None = field(default=None, repr=False)
    """A prefix hit may end inside a block, at a multiple of this. It needs `--engine vllm`."""
    max_loras: Annotated[int, Meta(ge=1, le=64)] = field(default=1, repr=False)
    """The worker has so many slots for adapters. It needs `--engine vllm`."""
    decode_context_parallel_size: Ranks = field(default=1, repr=False)
    """So many ranks (2, 4 or 8) share each request's tokens. It needs `--engine vllm`.

    A group's `block_size` is that of one rank. The same block of all ranks is judged as one long
    block, in which their slots are interleaved. The exchange of queries and the merging of outputs
    are not checked. It takes one group of full attention on FlashAttention, with one head of keys,
    no `shared_layers` or `prefix_match_unit`, and the limits of `pipeline_parallel_size`.
    """
    pipeline_parallel_size: Ranks = field(default=1, repr=False)
    """There are so many stages, each with all of `groups`. It needs `--engine vllm`.

    Each is a pool, such as "device stage 1". The workers run in turn in one process. Token ids
    travel as the hidden states, every stage checks them, and a receive that nothing was sent for is
    a crash. Connectors, EAGLE, adapters, media, `prompt_embeds` and sleep are `unchecked`.
    """
    engine_args: Annotated[dict[str, Any], ReadBy(_engine_args)] | None = field(
        default=None, repr=False, hash=False
    )
    """These are further options of vLLM's scheduler and cache, by their names in `EngineArgs`.

    Each value is a number, a switch or one word, as in `{async_scheduling_depth = 3}`.
    `enable_kv_cache_events`, `kv_cache_metrics` and `cp_kv_cache_interleave_size` count too. The
    built-in engine takes none, and SGLang those under `explain sglang.options`.
    """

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
    """It says what attention loads besides the positions that it needs.

    With page, it loads each kernel block that holds a needed position, and masks the scores. With
    tile, it does so for aligned runs of `tile` positions, across pages. With exact, it masks at the
    load.
    """
    tile: Annotated[int, Meta(ge=2, le=1024)] = 32
    """Under `loads = "tile"`, attention loads so many positions at a time."""
    backend: Annotated[str, one_of(BACKENDS)] | None = None
    """It decides which block sizes are served. Without one, any size is.

    A backend is refused on a device that it does not run on, and for a group whose `mla` is not its
    own. `kvsan explain backends` lists them.
    """
    device: Annotated[str, one_of(DEVICES), ReadBy(_device)] | None = None
    """A size that some release of the kernel gets wrong on this card is not served."""
    block_sizes: Annotated[tuple[Size, ...], Meta(min_length=1)] | None = None
    """The kernel serves these sizes, by default the backend's.

    A manager block is split into the largest of them that divides it.
    """
    mamba_backend: Annotated[str, one_of(("gdn", "mamba2"))] = field(default="gdn", repr=False)
    """Under `--engine vllm`, this backend's metadata builder serves Mamba groups."""


@dataclass(frozen=True, kw_only=True)
class Expect:
    finding: FindingKind | None = None
    """The run is meant to have a finding of this kind."""
    refused: bool = False
    """The design is meant to stop at start-up."""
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
    """These are the pool, its groups and the scheduler's options."""
    name: str = ""
    """Reports call the scenario by this name, which is by default its file's."""
    description: str = ""
    """It says in a sentence what the scenario shows."""
    source: str = ""
    """This is a link to a public report, which kvsan only lists."""
    seed: int = 0
    """It seeds synthetic traffic, the acceptance of drafts and the cross-check."""
    design: Annotated[Design, ReadBy(read_design)] = Design()
    """It selects the policies and the faults of the built-in engine."""
    kernel: Kernel = Kernel()
    """It says what the attention kernel serves and loads."""
    worker: WorkerSpec = WorkerSpec()
    """It says what the worker does besides the scheduler's rows."""
    transfer: TransferSpec | None = None
    """It gives the server a second pool, from which requests can load their prompts."""
    requests: tuple[RequestSpec, ...] = ()
    """These are listed requests. A scenario has these, synthetic traffic or a trace."""
    calls: tuple[CallSpec, ...] = field(default=(), repr=False)
    """These are an operator's calls to a running engine. They need vLLM or SGLang."""
    workload: Workload = Workload()
    """It describes synthetic traffic or a trace, and the clock."""
    expect: Expect = Expect()
    """This is the outcome that the author expects, and by default that is a clean run.

    `--set`, `--trace`, `--variant` and `--engine vllm` expect no fault. kvsan writes no `expect`
    into any file, and ignores one in a recording.
    """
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
