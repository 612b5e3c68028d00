"""kvsan asks an engine's start-up these questions, and gets these answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

from sim.caches.groups import Kind

GIB = 1 << 30


class Overhead(NamedTuple):
    """A GPU gives so many bytes to what is neither a weight nor the cache."""

    least: int
    usual: int
    most: int


class Measured(NamedTuple):
    """A server's log gives these figures."""

    kv_memory_bytes: int
    """vLLM had so much for the cache, or SGLang found so much free beside its weights."""
    tokens: int | None
    bytes_before_weights: int | None = None
    """SGLang found so much free before it loaded them."""


@dataclass(frozen=True)
class Query:
    words: tuple[str, ...]
    """They follow the server's program."""
    model: str | None
    """It takes the place of any model that the words name."""
    gpu: str
    trusts_remote_code: bool = False
    measured: Measured | None = None
    sets_memory_aside: bool = True
    """If nothing was measured, the overhead is taken to be the usual one."""
    runs_the_module: bool = False
    """The server is started with `python -m`, and not with `serve`."""


class Wanted(NamedTuple):
    """The start-up asks for this model's files, since it has no network itself."""

    name: str
    revision: str | None
    is_drafter: bool = False


class ModelFolder(NamedTuple):
    path: str
    scales: tuple[str, ...] | None
    """These tensors of the checkpoint hold K and V scales. None says that no names are known."""
    has_remote_code: bool = False


class Stage(IntEnum):
    FLAGS, CONFIG, MODEL, CACHE = range(4)


class PoolSource(StrEnum):
    """This says where a plan's number of blocks comes from."""

    FLAG = "flag"
    LOG = "log"
    ESTIMATE = "estimate"


@dataclass(frozen=True, kw_only=True)
class PlannedGroup:
    """These caches share a block table. Bytes and heads are those of one GPU."""

    kind: Kind
    block_size: int
    kernel_block_size: int
    layers: int
    caches: int
    """A layer may have several, such as an indexer's beside its own."""
    bytes_per_block: int
    """This is one block of all of its caches."""
    dtype: str
    """This is the format of most of its layers or, for Mamba, of the SSM state."""
    formats: tuple[str, ...]
    indexer_dtype: str | None = None
    draft_layers: int = 0
    backend: str | None = None
    """It has the engine's own name."""
    mla: bool = False
    window: int | None = None
    chunk: int | None = None
    compress_ratio: int | None = None
    checkpoint_alignment: int | None = None
    kv_heads: int | None = None
    head_size: int | None = None
    token_bytes: int = 0
    """One layer's own cache has so many for each token."""
    state_bytes: int | None = None
    """This is the size of one layer's state, before padding."""
    builder: str | None = None
    """For Mamba, the builder descends from that of "gdn" or of "mamba2"."""
    shares_layers: bool = False
    """Further layers have no cache, and read one of these."""


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """These are bytes on one rank, before padding and without draft layers."""

    unbounded_per_token: int = 0
    windowed_per_token: int = 0
    indexer_per_token: int = 0
    state_per_request: int = 0


class LayerFault(NamedTuple):
    kind: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Features:
    """The engine has these beside its scheduler's options."""

    cuda_graphs: bool = False
    max_loras: int = 0
    media: bool = False
    prompt_embeds: bool = False
    sleep_mode: bool = False
    kv_transfer_config: Mapping[str, Any] = field(default_factory=dict)
    is_generative: bool = True


@dataclass(frozen=True, kw_only=True)
class Plan:
    architecture: str
    version: str
    device: str
    dtype: str
    """This is the model's own format."""
    groups: tuple[PlannedGroup, ...]
    backends: tuple[str, ...]
    num_blocks: int
    pool_source: PoolSource
    block_bytes: int
    token_capacity: int
    concurrency: float
    weight_bytes: int
    room_bytes: int
    """The engine may use so much of a GPU beside the weights."""
    overhead: Overhead
    footprint: Footprint
    config: Mapping[str, Any]
    """This is a scenario's `config` table, less `groups` and `num_blocks`."""
    features: Features
    scale_source: str = "default"
    """It is default, checkpoint or calibrated."""
    layer_faults: tuple[LayerFault, ...] = ()
    has_static_scales: bool = False
    """Some layer stores its cache under one scale for all tokens."""
    knows_tensor_names: bool = False
    unloaded: tuple[str, ...] = ()
    """These say why the checkpoint's scales could not be followed."""

    @property
    def memory_range(self) -> tuple[int, int]:
        """Return the least and the most that a GPU may leave for the cache."""
        if self.pool_source != PoolSource.ESTIMATE:
            return (self.num_blocks * self.block_bytes,) * 2
        return max(0, self.room_bytes - self.overhead.most), max(
            0, self.room_bytes - self.overhead.least
        )

    @property
    def capacity_range(self) -> tuple[int, int]:
        least, most = (
            self.token_capacity * size // (self.num_blocks * self.block_bytes or 1)
            for size in self.memory_range
        )
        return least, most


class Flag(NamedTuple):
    section: str
    """It stands under this heading in the server's `--help`."""
    takes_a_value: bool
    option: str = ""
    """It sets this, as other flags may too. Only SGLang's start-up says so."""


@dataclass
class Answer:
    """It has a plan, a refusal, or both if the engine stops only once it has planned."""

    version: str
    stage: Stage = Stage.FLAGS
    model: str | None = None
    flags: dict[str, Flag] = field(default_factory=dict)
    """The parser knows these."""
    plan: Plan | None = None
    refusal: str | None = None
    source: str | None = None
    """The engine refuses at this line."""
    gpu: str = ""
    weight_bytes: int | None = None
    """It is known once the engine asks for memory, after which a refusal may be for want of it."""
    lacks_remote_code: bool = False
    """A plain class read config.json in the place of the model's own."""
