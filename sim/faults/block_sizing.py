"""`design.block_sizing`: which manager block size follows from the user's wish and the backend?

In a hybrid model a page must also hold a Mamba state, which is as large as `state_tokens` tokens
of attention. Without Mamba groups that is 0.
"""

from collections.abc import Callable
from math import lcm

from sim.caches.groups import round_up
from sim.config.backends import Backend
from sim.errors import Refusal

DEFAULT_BLOCK_SIZE = 16

BlockSizing = Callable[[int | None, Backend, int], int]


def fixed_16(asked: int | None, backend: Backend, state_tokens: int) -> int:
    """Take the user's size or 16, and align a state to 16, without asking the backend."""
    return max(asked or DEFAULT_BLOCK_SIZE, round_up(state_tokens, DEFAULT_BLOCK_SIZE))


def power_of_two(asked: int | None, backend: Backend, state_tokens: int) -> int:
    """Round a hybrid's block up. The backend comes later, and replaces a size not on its list."""
    size = asked or DEFAULT_BLOCK_SIZE
    if state_tokens > size:
        size = 1 << (state_tokens - 1).bit_length()
    if backend.kernel_block_size(size) == size:
        return size
    return min(backend.block_sizes, key=lambda listed: abs(listed - size))


def common_multiple(asked: int | None, backend: Backend, state_tokens: int) -> int:
    """Take the lcm with the backend's smallest size, which changes the user's without a word."""
    return round_up(state_tokens or 1, lcm(asked or DEFAULT_BLOCK_SIZE, backend.smallest))


def negotiate(asked: int | None, backend: Backend, state_tokens: int) -> int:
    """Take the user's size or else the backend's smallest, and multiply it until a state fits."""
    if asked is not None and backend.kernel_block_size(asked) is None:
        sizes = " or ".join(map(str, backend.block_sizes))
        reasons = "".join(f" ({reason})" for reason in backend.withdrawn)
        raise Refusal(
            f"{backend.name} cannot serve block size {asked}{reasons}: give a multiple of "
            f"{sizes}, or leave block_size out"
        )
    return round_up(state_tokens or 1, asked or backend.smallest)


def fit_state(asked: int | None, backend: Backend, state_tokens: int) -> int:
    """Make a block just large enough for a state, as a layout needs that cannot pad pages."""
    return negotiate(None if state_tokens else asked, backend, state_tokens)


POLICIES: dict[str, BlockSizing] = {
    "fixed-16": fixed_16,
    "power-of-two": power_of_two,
    "lcm": common_multiple,
    "fit-state": fit_state,
    "negotiate": negotiate,
}
