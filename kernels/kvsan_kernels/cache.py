"""One group's view of the shared pool."""

from dataclasses import dataclass

import torch

STORAGE = {"bf16": torch.int16, "fp8": torch.uint8}
"""Kernels load bit patterns and decode them themselves; see `codecs`."""


class LaunchRefused(ValueError):
    """The launch would read or write the wrong bytes, so it is not made."""


@dataclass(frozen=True)
class Cache:
    """`pool` is uint8, shaped [block, byte]. A page is [slot, K or V, head, channel]."""

    pool: torch.Tensor
    dtype: str
    block_size: int
    kv_heads: int
    head_dim: int

    def __post_init__(self) -> None:
        if self.pool.dtype != torch.uint8 or self.pool.dim() != 2 or not self.pool.is_contiguous():
            raise LaunchRefused("the pool must be contiguous uint8, shaped [block, byte]")
        needed = self.block_size * self.slot_elements * STORAGE[self.dtype].itemsize
        if needed != self.pool.shape[1]:
            raise LaunchRefused(
                f"{self.block_size} slots take {needed} bytes, and a page has {self.pool.shape[1]}"
            )

    @property
    def slot_elements(self) -> int:
        return 2 * self.kv_heads * self.head_dim

    @property
    def elements(self) -> torch.Tensor:
        return self.pool.view(STORAGE[self.dtype])

    def operand(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.pool.device, torch.float32).contiguous()


def require_within(what: str, indices: torch.Tensor, limit: int, least: int = 0) -> None:
    outside = indices[(indices < least) | (indices >= limit)]
    if len(outside):
        raise LaunchRefused(f"{what} {int(outside[0])} lies outside the pool's {limit}")
