"""Make large tensors of zeros without touching their memory.

A worker has a row of `max_model_len` tokens for each request that it could serve, and a short run
uses almost none of it. Writing those zeros would take most of an engine's start.
"""

import mmap
from collections.abc import Callable
from functools import wraps
from math import prod
from typing import Any

import torch

LARGE = 1 << 20


def lazily(zeros: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @wraps(zeros)
    def make(*sizes: Any, **options: Any) -> torch.Tensor:
        shape = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes
        is_plain = options.keys() == {"dtype", "device"} and str(options["device"]) == "cpu"
        if not (is_plain and prod(shape) >= LARGE):
            return zeros(*sizes, **options)
        dtype = options["dtype"] or torch.get_default_dtype()
        memory = mmap.mmap(-1, prod(shape) * dtype.itemsize, mmap.MAP_PRIVATE)
        return torch.frombuffer(memory, dtype=dtype).resize_(shape)

    return make
