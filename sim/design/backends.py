"""The block sizes that an attention backend's kernel serves."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backend:
    name: str
    block_sizes: tuple[int, ...]
    any_multiple: bool = False
    """The kernel also takes any multiple of its sizes as one block."""

    @property
    def smallest(self) -> int:
        return min(self.block_sizes)

    def kernel_block_size(self, block_size: int) -> int | None:
        """The largest kernel block into which a manager block splits evenly, if there is one."""
        fits = [size for size in self.block_sizes if block_size % size == 0]
        return block_size if fits and self.any_multiple else max(fits, default=None)


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("flash-attn", (16,), any_multiple=True),
        Backend("flashinfer", (16, 32, 64)),
        Backend("triton", (16,), any_multiple=True),
    )
}
