"""Look at many blocks at once."""

from collections.abc import Sequence
from operator import itemgetter
from typing import TypeVar

T = TypeVar("T")


def gather(values: list[T], blocks: Sequence[int]) -> Sequence[T]:
    """Each block's value, several times as fast as a loop would find them."""
    if len(blocks) > 1:
        found: tuple[T, ...] = itemgetter(*blocks)(values)
        return found
    return (values[blocks[0]],) if blocks else ()
