"""`design.block_sizing`: which manager block size follows from the user's wish and the backend?"""

from collections.abc import Callable
from math import lcm

from sim.core.errors import Refusal
from sim.design.backends import Backend

DEFAULT_BLOCK_SIZE = 16

Policy = Callable[[int | None, Backend], int]


def fixed_16(asked: int | None, backend: Backend) -> int:
    """The user's size or 16. The backend is not consulted."""
    return asked or DEFAULT_BLOCK_SIZE


def common_multiple(asked: int | None, backend: Backend) -> int:
    """Always servable, but it changes the user's size without a word."""
    return lcm(asked or DEFAULT_BLOCK_SIZE, backend.smallest)


def negotiate(asked: int | None, backend: Backend) -> int:
    """The backend's smallest size, or the user's if the backend can serve it."""
    if asked is None:
        return backend.smallest
    if backend.kernel_block_size(asked) is None:
        sizes = " or ".join(map(str, backend.block_sizes))
        raise Refusal(
            f"{backend.name} cannot serve block size {asked}: give a multiple of {sizes}, "
            "or leave block_size out"
        )
    return asked


POLICIES: dict[str, Policy] = {
    "fixed-16": fixed_16,
    "lcm": common_multiple,
    "negotiate": negotiate,
}
