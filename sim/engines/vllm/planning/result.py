"""What planning returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sim.caches.groups import Kind
from sim.config.backends import Backend
from sim.status import Unchecked


class PoolSource(StrEnum):
    """This says where a plan's number of blocks comes from."""

    FLAG = "flag"
    ESTIMATE = "estimate"
    MINIMUM = "minimum"
    """The weights leave no room, so the pool is assumed to serve one request."""


@dataclass(frozen=True, kw_only=True)
class PlannedGroup:
    """Layers that share a block table. Bytes and heads are those of one GPU."""

    kind: Kind
    layers: int
    """Real layers: no padding, and no side cache of an indexer."""
    dtype: str
    """Of most of its layers; for Mamba, of the SSM state."""
    layer_dtypes: Mapping[str, int]
    """How many layers have each format. Those of one group never share bytes."""
    block_size: int | None
    """None for a ring, which the design's ring policy sizes."""
    kernel_block_size: int | None
    page_bytes: int | None
    """One block of all of its layers and their indexers."""
    draft_layers: int = 0
    """How many of `layers` belong to the drafter."""
    backend: str | None = None
    mla: bool = False
    indexer: bool = False
    """Its layers keep an indexer's cache, which the same table addresses."""
    window: int | None = None
    chunk: int | None = None
    compress_ratio: int | None = None
    mode: str | None = None
    kv_heads: int | None = None
    head_size: int | None = None
    state_bytes: int | None = None
    """One layer's state, before padding."""
    conv_dtype: str | None = None
    """A Mamba page begins with its convolution state, in this format."""


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """Bytes on one tensor-parallel rank, before padding and without draft layers."""

    unbounded_per_token: int
    windowed_per_token: int
    indexer_per_token: int
    state_per_request: int
    """Of the Mamba layers; QSA's ring and PLE state come on top."""


@dataclass(frozen=True)
class Shortage:
    """The weights, or one request of the longest context, do not fit."""

    reason: str
    certain: bool
    """It holds even if the weights are smaller than estimated, and nothing else takes memory."""
    longest: int = 0
    """It is the context that would fit, or 0 if the weights leave no room."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    architecture: str
    version: str
    """The modelled release that it follows."""
    release: str
    """It differs from `version` for a release that is planned as a few changes to that one."""
    device: str
    dtype: str
    """The model's own format."""
    kv_option: str
    """`--kv-cache-dtype`, or what the checkpoint makes of "auto"."""
    backends: tuple[Backend, ...]
    """With the kernel block sizes that this release lists, and what they load."""
    groups: tuple[PlannedGroup, ...]
    formats_share_bytes: bool
    """A page that one group wrote can be read in another format by the next."""
    state_block_size: int | None
    """For a hybrid, the backend's smallest block whose page holds one state."""
    mamba_mode: str
    """It is none, align or all, as vLLM has it. A group runs "all" as "align"."""
    indexer_dtype: str | None
    scale_source: str
    """default, checkpoint or calibrated."""
    checkpoint_kv: str | None
    """The format of the checkpoint's static KV quantisation."""
    num_blocks: int
    pool_source: PoolSource
    block_bytes: int
    blocks_per_request: int
    """The most that one request of max_model_len holds."""
    token_capacity: int
    concurrency: float
    weight_bytes: int
    """On one GPU, estimated."""
    footprint: Footprint
    config: Mapping[str, Any]
    """A scenario's `config` table, less `groups` and `num_blocks`."""
    refusal: str | None
    """Why vLLM would not start. Its rule for rings is the design's, and is not applied here."""
    shortage: Shortage | None
    kernel_faults: tuple[str, ...]
    """This release's kernels are known to compute wrong results on this layout."""
    unchecked: tuple[Unchecked, ...]
    notes: tuple[str, ...]
    not_checked: tuple[str, ...]
