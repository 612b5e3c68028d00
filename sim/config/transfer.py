"""This dataclass declares the keys of `[transfer]`. `kvsan explain` prints its docstrings."""

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from sim.config.limits import MAX_BLOCKS, Share, Size
from sim.config.rules import BadValue, one_of, one_or_many
from sim.trace.events import HOST, PREFILL

Latency = Annotated[int, Meta(ge=1, le=1000)]
Ranks = Annotated[int, Meta(ge=1, le=8)]
OFFLOADING, SIMPLE = "offloading", "simple"
RECOMPUTE, FAIL = "recompute", "fail"
_ONLY_FOR = {
    "connector": HOST,
    "tensor_parallel_size": PREFILL,
    "decode_tensor_parallel_size": PREFILL,
    "kv_load_failure_policy": PREFILL,
}
"""Only vLLM's own worker follows these keys, and each has a meaning for one source."""


@dataclass(frozen=True, kw_only=True)
class TransferSpec:
    """The built-in engine waits and preempts around loads in a way of its own.

    There, a transfer moves all layers at once, a failed one moves nothing, and stores never fail.
    `--record` refuses transfers. `--engine vllm` runs vLLM's connectors: see `kvsan explain vllm`.
    """

    source: Annotated[str, one_of((PREFILL, HOST))]
    """Requests load from a prefill node over the network, or from host memory.

    The prefill node has the same groups and design, one step in flight and no drafts. It computes
    all but the last token of a prompt. Windows, Mamba states and rings are sent too, but no scales,
    so `calculate_kv_scales` is refused. After a failed load or a preemption, the decode node
    computes the prompt itself.

    Host memory needs `prefix_caching`. Each full block is stored once its row is delivered, and a
    request loads what is longer there than on the device. Both use one copy stream.
    """
    num_blocks: Annotated[int, Meta(ge=2, le=MAX_BLOCKS)] | None = None
    """The other pool has so many blocks.

    By default a prefill node has as many slots as the device, and host memory four times its
    blocks.
    """
    block_size: Size | None = None
    """The prefill node has this block size, by default the device's.

    Blocks are sent in pages that divide both sides' kernel blocks.
    """
    latency: Annotated[tuple[Latency, ...], one_or_many(Latency)] = (1, 3)
    """A transfer takes so many steps: a number, or a range from which the seed draws.

    Without `workload.step_ms`, such a step counts as 8 ms. A race is found whatever the latency.
    """
    failure_share: Share = 0.0
    """The load of this share of the requests fails."""
    remote_share: Share = 1.0
    """This share of the requests may load. The others compute what the device has not cached."""
    connector: Annotated[str, one_of((OFFLOADING, SIMPLE))] = field(default=OFFLOADING, repr=False)
    """Host memory is served by OffloadingConnector or SimpleCPUOffloadConnector.

    It needs `--engine vllm`, as do the three keys that follow.
    """
    tensor_parallel_size: Ranks = field(default=1, repr=False)
    """The prefill node has so many ranks."""
    decode_tensor_parallel_size: Ranks = field(default=1, repr=False)
    """The decode node has so many ranks."""
    kv_load_failure_policy: Annotated[str, one_of((RECOMPUTE, FAIL))] = field(
        default=RECOMPUTE, repr=False
    )
    """After a failed load from a prefill node, the request computes its prompt, or ends."""

    def __post_init__(self) -> None:
        if len(self.latency) not in (1, 2) or self.latency[0] > self.latency[-1]:
            raise BadValue("expected a number of steps, or a range [least, most]", "latency")
        if self.source == HOST and self.block_size:
            raise BadValue("host memory keeps the device's blocks as they are", "block_size")
        for key in self.keys_of_the_real_worker():
            if self.source != _ONLY_FOR[key]:
                raise BadValue(f'it needs source = "{_ONLY_FOR[key]}"', key)

    def keys_of_the_real_worker(self) -> list[str]:
        """List those that are set to other than their default."""
        return [key for key in _ONLY_FOR if getattr(self, key) != getattr(TransferSpec, key)]
