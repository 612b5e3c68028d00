"""This dataclass declares the keys of `[transfer]`. docs/transfers.md explains them."""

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
    source: Annotated[str, one_of((PREFILL, HOST))]
    num_blocks: Annotated[int, Meta(ge=2, le=MAX_BLOCKS)] | None = None
    block_size: Size | None = None
    latency: Annotated[tuple[Latency, ...], one_or_many(Latency)] = (1, 3)
    failure_share: Share = 0.0
    remote_share: Share = 1.0
    connector: Annotated[str, one_of((OFFLOADING, SIMPLE))] = field(default=OFFLOADING, repr=False)
    tensor_parallel_size: Ranks = field(default=1, repr=False)
    decode_tensor_parallel_size: Ranks = field(default=1, repr=False)
    kv_load_failure_policy: Annotated[str, one_of((RECOMPUTE, FAIL))] = field(
        default=RECOMPUTE, repr=False
    )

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
