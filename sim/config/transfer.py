"""The keys of `[transfer]`. docs/transfers.md explains them."""

from dataclasses import dataclass
from typing import Any

from sim.config.limits import MAX_BLOCKS, MAX_TOKENS
from sim.config.rules import BadValue, choice, integer, key, number, one_or_many
from sim.trace.ops import HOST, PREFILL

steps_of_latency = integer(1, 1000)


def _latency(value: Any) -> Any:
    bounds = one_or_many(steps_of_latency)(value)
    if len(bounds) > 2 or bounds[0] > bounds[-1]:
        raise BadValue("expected a number of steps, or a range [least, most]")
    return bounds


@dataclass(frozen=True, kw_only=True)
class TransferSpec:
    source: str = key(choice((PREFILL, HOST)))
    num_blocks: int | None = key(integer(2, MAX_BLOCKS), None)
    block_size: int | None = key(integer(1, MAX_TOKENS), None)
    latency: tuple[int, ...] = key(_latency, (1, 3))
    failure_share: float = key(number(0, 1), 0.0)
    remote_share: float = key(number(0, 1), 1.0)

    def __post_init__(self) -> None:
        if self.source == HOST and self.block_size:
            raise BadValue("host memory keeps the device's blocks as they are", "block_size")
