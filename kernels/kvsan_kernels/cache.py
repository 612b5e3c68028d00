"""One group's view of the shared pool."""

from dataclasses import dataclass

import torch

STORAGE = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp8": torch.uint8,
    "fp8_e5m2": torch.uint8,
    "fp8_e4m3fnuz": torch.uint8,
    "int8": torch.int8,
    "nvfp4": torch.uint8,
}
"""What a kernel loads. The small floats come as bytes, for `codecs` to decode."""


class LaunchRefused(ValueError):
    """The launch would read or write the wrong bytes, so it is not made."""


@dataclass(frozen=True)
class Cache:
    """`pool` is uint8, shaped [block, byte]. A page is [slot, K or V, head, channel].

    With a `value_dim` (MLA) a page is [slot, head, channel]: the key is the whole latent, and the
    value its first `value_dim` channels. In nvfp4, 16 channels are 8 bytes of pairs and a scale.
    """

    pool: torch.Tensor
    dtype: str
    block_size: int
    kv_heads: int
    head_dim: int
    value_dim: int = 0

    def __post_init__(self) -> None:
        require_pool(self.pool)
        if self.dtype not in STORAGE:
            raise LaunchRefused(f"unknown format {self.dtype!r}; there are {', '.join(STORAGE)}")
        if min(self.block_size, self.kv_heads, self.head_dim) < 1:
            raise LaunchRefused("a cache needs at least one slot, one head and one channel")
        if not 0 <= self.value_dim <= self.head_dim:
            raise LaunchRefused(f"a latent of {self.head_dim} holds no value of {self.value_dim}")
        if self.dtype == "nvfp4" and self.head_dim % 16:
            raise LaunchRefused(f"nvfp4 needs a multiple of 16 channels, not {self.head_dim}")
        needed = self.block_size * self.slot_stride * STORAGE[self.dtype].itemsize
        if needed != self.pool.shape[1]:
            raise LaunchRefused(
                f"{self.block_size} slots take {needed} bytes, and a page has {self.pool.shape[1]}"
            )

    @property
    def slots(self) -> int:
        return len(self.pool) * self.block_size

    @property
    def slot_elements(self) -> int:
        """The numbers that a slot holds."""
        return (1 if self.value_dim else 2) * self.kv_heads * self.head_dim

    @property
    def head_stride(self) -> int:
        """From one head to the next, in items of `elements`."""
        return self.head_dim // 16 * 9 if self.dtype == "nvfp4" else self.head_dim

    @property
    def slot_stride(self) -> int:
        return self.slot_elements // self.head_dim * self.head_stride

    @property
    def elements(self) -> torch.Tensor:
        return self.pool.view(STORAGE[self.dtype])

    def operand(self, tensor: torch.Tensor) -> torch.Tensor:
        """On the pool's device and contiguous. bf16 stays as it is, and all else becomes fp32."""
        dtype = torch.bfloat16 if tensor.dtype == torch.bfloat16 else torch.float32
        return tensor.to(self.pool.device, dtype).contiguous()

    def require_elementwise(self, what: str) -> None:
        if self.dtype == "nvfp4":
            raise LaunchRefused(f"{what} cannot be stored as nvfp4")


def require_pool(pool: torch.Tensor) -> None:
    if pool.dtype != torch.uint8 or pool.dim() != 2 or not pool.is_contiguous():
        raise LaunchRefused("the pool must be contiguous uint8, shaped [block, byte]")
