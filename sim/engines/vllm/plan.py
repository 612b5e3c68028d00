"""Work out, without importing vLLM, which engine a scenario asks for."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd, lcm
from typing import NamedTuple

from sim.caches.codecs import Codec, LayerCache
from sim.caches.formats import FORMATS
from sim.caches.groups import FullAttention, Group, Kind, Mamba, Ring, round_up
from sim.config.backends import BACKENDS
from sim.config.schema import PER_LAYER_KEYS, Config, Scenario
from sim.config.transfer import OFFLOADING, TransferSpec
from sim.config.worker import WorkerSpec
from sim.engines.layout import Layout
from sim.engines.vllm.draft_models import beyond_the_draft_model
from sim.engines.vllm.features import Features, beyond_the_features, plan_features
from sim.engines.vllm.parallel import beyond_the_ranks
from sim.trace.events import HOST

HEAD_SIZE = 32
MLA_SIZES = {"qk_nope_head_dim": 8, "qk_rope_head_dim": 8, "v_head_dim": 8}
STATE_BYTES = 16
"""A Mamba state has this size, and so has each input that its convolution keeps."""
MOST_LAYERS = 2
"""More layers of one kind show nothing new. One is enough, unless a connector moves
them, or they are to form groups with EAGLE's head.
"""
MOST_BYTES = 1 << 31
STAND_IN_BACKENDS = ("flash-attn", "triton", "flashinfer", "triton-mla")
"""kvsan can stand in for the kernels of these."""
_USUAL = FullAttention(
    block_size=16, kernel_block_size=16, dtype="bf16", caches=(LayerCache(0, Codec("bf16")),)
)


class LayerPlan(NamedTuple):
    group: Group
    tile: int
    """The kernel loads so many slots at a time, or with 0 a page."""
    heads: int
    capacity: int | None = None
    """A ring has so many slots, whatever vLLM would choose."""

    @property
    def latent_rank(self) -> int:
        """MLA's latent and its rotated part together take the room of the keys and values."""
        return 2 * self.heads * HEAD_SIZE - MLA_SIZES["qk_rope_head_dim"]


@dataclass(frozen=True)
class EnginePlan:
    """Two scenarios with equal plans can run on one engine."""

    config: Config
    layers: tuple[LayerPlan, ...]
    drafter: LayerPlan | None
    page_bytes: int
    backend: str | None
    """This is vLLM's name for it."""
    mamba_backend: str
    cuda_graphs: bool
    model_runner: str | None
    transfer: TransferSpec | None
    kv_transfer_config: str | None
    features: Features
    ranks: int = 1
    """Under tensor parallelism, the layers' heads and the page are those of one rank."""

    @property
    def has_connector(self) -> bool:
        return bool(self.transfer or self.kv_transfer_config)

    @property
    def is_reusable(self) -> bool:
        """Say whether the worker can serve again under a new scheduler. No thread may be left."""
        offloads = self.transfer and (self.transfer.source, self.transfer.connector) == (
            HOST,
            OFFLOADING,
        )
        return not self.kv_transfer_config and bool(offloads or not self.transfer)

    @property
    def block_bytes(self) -> int:
        """Groups share the pool's bytes, and each has as many layers as the rarest kind."""
        kinds = Counter(layer.group.kind for layer in (*self.layers, self.drafter) if layer)
        return self.page_bytes * min(kinds.values())

    @property
    def block_size(self) -> int:
        """vLLM gives Mamba's blocks the size that it is told, and each other layer has its own."""
        groups = [layer.group for layer in self.layers]
        paged = [one for one in groups if one.aligned] or [
            one for one in groups if one.is_attention
        ]
        return min((group.block_size for group in paged), default=16)

    @property
    def kernel_block_size(self) -> int | None:
        """Return the one size that the kernel serves, if blocks are split for it."""
        groups = [layer.group for layer in self.layers if layer.group.is_attention]
        is_split = any(group.kernel_block_size != group.block_size for group in groups)
        return gcd(*(group.kernel_block_size for group in groups)) if is_split else None


def plan_engine(
    scenario: Scenario, layout: Layout, kv_transfer_config: str | None = None
) -> EnginePlan:
    """The layers get so many heads that all pages are equal, which keeps their block sizes."""
    config, kernel = scenario.config, scenario.kernel
    if config.speculative:
        config = replace(config, speculative=replace(config.speculative, accept=None, propose=None))
    groups = [group for group in layout.groups if not group.drafter] or list(layout.groups)
    head = [_drafters_group(layout)] * (config.lookahead_slots > 0)
    if config.other_draft_model:  # A position in its cache does not depend on the next token.
        head = [replace(head[0], drafter=False)]
    paged = [group for group in groups + head if group.is_attention or group.aligned]
    in_bf16 = (replace(group, dtype="bf16") for group in paged)
    forced: dict[Group, int] = {
        group: spec.block_size
        for group, spec in zip(layout.groups, config.groups, strict=False)
        if isinstance(group, Ring) and spec.block_size
    }
    unit = lcm(*map(_head_bytes, (*(paged or [_USUAL]), *in_bf16, *forced)))
    page_bytes = round_up(STATE_BYTES * (3 + config.max_drafts), unit)
    most = MOST_LAYERS if scenario.transfer or kv_transfer_config or head else 1
    tile = {"page": 0, "exact": 1, "tile": kernel.tile}[kernel.loads]

    def layer(group: Group) -> LayerPlan:
        heads = page_bytes // _head_bytes(group)
        return LayerPlan(group, tile if group.is_attention else 1, heads, forced.get(group))

    layers = [
        layer(replace(one, drafter=False)) for one in groups for _ in range(min(one.layers, most))
    ]
    return EnginePlan(
        config=config,
        layers=tuple(layers),
        drafter=layer(head[0]) if head else None,
        page_bytes=page_bytes,
        backend=BACKENDS[kernel.backend].vllm_name if kernel.backend else None,
        mamba_backend=kernel.mamba_backend,
        cuda_graphs=scenario.worker.cuda_graphs,
        model_runner=scenario.worker.model_runner,
        transfer=scenario.transfer,
        kv_transfer_config=kv_transfer_config,
        features=plan_features(scenario),
    )


def _drafters_group(layout: Layout) -> Group:
    """Unless the scenario has a group for it, EAGLE's head is like the model's own attention."""
    paged = [group for group in layout.groups if group.is_attention]
    like = max(paged, key=lambda group: (group.drafter, group.kind == Kind.FULL), default=None)
    if like is None:
        size = next((group.block_size for group in layout.groups if group.aligned), 16)
        like = replace(_USUAL, block_size=size, kernel_block_size=size)
    kept = "block_size", "kernel_block_size", "dtype", "caches", "mla"
    head = FullAttention(**{key: getattr(like, key) for key in kept}, drafter=True)
    return like if like.drafter else head


def _head_bytes(group: Group) -> int:
    """Return what one head takes of a page. A format of less than a byte is stored as bytes."""
    return group.block_size * 2 * HEAD_SIZE * max(1, int(FORMATS[group.dtype].bits) // 8)


def beyond_the_worker(scenario: Scenario, plan: EnginePlan) -> Iterator[str]:
    """Yield what a scenario asks for, and the stand-in model cannot be made to have."""
    config, kernel = scenario.config, scenario.kernel
    if kernel.backend and kernel.backend not in STAND_IN_BACKENDS:
        yield f"kernel.backend = {kernel.backend}"
    for index, spec in enumerate(config.groups):
        keys = "indexer_dtype", *PER_LAYER_KEYS
        yield from (f"config.groups.{index}.{key}" for key in keys if getattr(spec, key))
        if spec.speculative_blocks not in (None, config.max_drafts):
            yield f"config.groups.{index}.speculative_blocks"
    groups = [layer.group for layer in plan.layers]
    yield from _beyond_the_layers(groups, plan)
    yield from beyond_the_ranks(scenario, groups, plan.has_connector)
    states = {group.block_size for group in groups if isinstance(group, Mamba)}
    if len(states) > 1:
        yield "Mamba groups of several block sizes"
    if any(group.aligned for group in groups) != bool(states and config.prefix_caching):
        yield "Mamba's align mode without prefix caching"
    if any(group.block_size % group.kernel_block_size for group in groups):
        yield "blocks that cannot be split into the kernel's"
    if config.calculate_kv_scales or config.checkpoint_kv_dtype or config.sparse_8bit:
        yield "a checkpoint's formats, or the calibration of scales"
    if config.has_unusual_span:
        yield "config.speculative.span"
    yield from beyond_the_draft_model(scenario)
    yield from beyond_the_features(scenario)
    worker = scenario.worker
    if worker != WorkerSpec(cuda_graphs=worker.cuda_graphs, model_runner=worker.model_runner):
        yield "the keys of [worker] that describe kvsan's own"
    if config.defer_block_free and not plan.has_connector:
        yield "config.defer_block_free without a connector"
    workers = config.decode_context_parallel_size * config.pipeline_parallel_size
    if (size := plan.block_bytes * config.num_blocks * workers) > MOST_BYTES:
        yield f"a pool whose stand-in would take {size / 2**30:.1f} GiB"


def _beyond_the_layers(groups: list[Group], plan: EnginePlan) -> Iterator[str]:
    """Yield the combinations that no model of vLLM's has, or that the stand-in's cannot have."""
    paged = [group for group in groups if group.is_attention]
    if any(group.mla for group in paged):
        if not all(group.mla and group.kind == Kind.FULL for group in paged):
            yield "MLA beside other attention, or with a window or chunks"
        if plan.has_connector and len(paged) < len(groups):
            yield "a connector for MLA beside Mamba"
    if any(group.shared_layers and (group.mla or group.chunk) for group in paged):
        yield "shared_layers for MLA or for chunked local attention"
    hosts = [group for group in paged if group.kind == Kind.FULL and not group.mla]
    for group in groups:
        if isinstance(group, Ring) and group.dtype != "bf16":
            yield f"a ring in {group.dtype}"
        if isinstance(group, Ring) and plan.block_size not in (one.block_size for one in hosts):
            yield "a ring without full attention of the smallest block size, and without MLA"
        if group.block_size % (group.checkpoint_alignment or 1):
            yield "a checkpoint_alignment that does not divide the block size"
