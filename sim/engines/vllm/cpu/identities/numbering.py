"""The stand-in model's tensors carry whole numbers, a byte to each element.

Every format of a model holds a byte exactly, so the numbers survive vLLM's casts and copies.
"""

from collections.abc import Hashable
from typing import Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

BYTES = 4
Name = TypeVar("Name", bound=Hashable)


def spread(numbers: torch.Tensor) -> torch.Tensor:
    """Turn rows of numbers into rows of elements."""
    return numbers.to(torch.int32).contiguous().view(torch.uint8).to(torch.bfloat16)


def gathered(elements: torch.Tensor) -> NDArray[np.int32]:
    """Undo `spread`."""
    rounded: NDArray[np.float32] = np.rint(elements.float().numpy())
    return rounded.astype(np.uint8, order="C").view(np.int32)


class Numbering(Generic[Name]):
    """It numbers names from 1 on, so that 0 stands for none."""

    def __init__(self, unknown: Name) -> None:
        self._numbers: dict[Name, int] = {}
        self._unknown = unknown

    def number(self, name: Name | None) -> int:
        return 0 if name is None else self._numbers.setdefault(name, len(self._numbers) + 1)

    def name(self, number: int) -> Name | None:
        names = (name for name, own in self._numbers.items() if own == number)
        return next(names, self._unknown) if number else None
