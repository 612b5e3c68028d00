"""This dataclass declares the keys of `[transfer]`. docs/transfers.md explains them."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from sim.config.limits import MAX_BLOCKS, Share, Size
from sim.config.rules import BadValue, one_of, one_or_many
from sim.trace.events import HOST, PREFILL

Latency = Annotated[int, Meta(ge=1, le=1000)]


@dataclass(frozen=True, kw_only=True)
class TransferSpec:
    source: Annotated[str, one_of((PREFILL, HOST))]
    num_blocks: Annotated[int, Meta(ge=2, le=MAX_BLOCKS)] | None = None
    block_size: Size | None = None
    latency: Annotated[tuple[Latency, ...], one_or_many(Latency)] = (1, 3)
    failure_share: Share = 0.0
    remote_share: Share = 1.0

    def __post_init__(self) -> None:
        if len(self.latency) not in (1, 2) or self.latency[0] > self.latency[-1]:
            raise BadValue("expected a number of steps, or a range [least, most]", "latency")
        if self.source == HOST and self.block_size:
            raise BadValue("host memory keeps the device's blocks as they are", "block_size")
