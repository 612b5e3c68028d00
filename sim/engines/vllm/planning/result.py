"""Planning returns these records."""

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
    """These layers share a block table. Bytes and heads are those of one GPU."""

    kind: Kind
    layers: int
    """It counts real layers, and neither padding nor an indexer's side cache."""
    dtype: str
    """This is the format of most of its layers or, for Mamba, of the SSM state."""
    layer_dtypes: Mapping[str, int]
    """It counts the layers of each format. Those of one group never share bytes."""
    block_size: int | None
    """It is None for a ring, which the design's ring policy sizes."""
    kernel_block_size: int | None
    page_bytes: int | None
    """This is the size of one block of all of its layers and their indexers."""
    draft_layers: int = 0
    """So many of `layers` belong to the drafter."""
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
    """This is the size of one layer's state, before padding."""


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """These are bytes on one tensor-parallel rank, before padding and without draft layers."""

    unbounded_per_token: int
    windowed_per_token: int
    indexer_per_token: int
    state_per_request: int
    """It counts the Mamba layers. QSA's ring and PLE state come on top."""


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
    """The plan follows this modelled release."""
    release: str
    """It differs from `version` for a release that is planned as a few changes to that one."""
    device: str
    dtype: str
    """This is the model's own format."""
    kv_option: str
    """It is `--kv-cache-dtype`, or what the checkpoint makes of "auto"."""
    backends: tuple[Backend, ...]
    """Each has the kernel block sizes that this release lists, and what it loads."""
    groups: tuple[PlannedGroup, ...]
    formats_share_bytes: bool
    """A page that one group wrote can be read in another format by the next."""
    state_block_size: int | None
    """For a hybrid, this is the backend's smallest block whose page holds one state."""
    mamba_mode: str
    """It is none, align or all, as vLLM has it. A group runs "all" as "align"."""
    indexer_dtype: str | None
    scale_source: str
    """It is default, checkpoint or calibrated."""
    checkpoint_kv: str | None
    """This is the format of the checkpoint's static KV quantisation."""
    num_blocks: int
    pool_source: PoolSource
    block_bytes: int
    blocks_per_request: int
    """One request of max_model_len holds at most so many."""
    token_capacity: int
    concurrency: float
    weight_bytes: int
    """This is an estimate for one GPU."""
    footprint: Footprint
    config: Mapping[str, Any]
    """This is a scenario's `config` table, less `groups` and `num_blocks`."""
    refusal: str | None
    """It says why vLLM would not start. The rule for rings is left to the design."""
    shortage: Shortage | None
    kernel_faults: tuple[str, ...]
    """This release's kernels are known to compute wrong results on this layout."""
    unchecked: tuple[Unchecked, ...]
    notes: tuple[str, ...]
    not_checked: tuple[str, ...]
