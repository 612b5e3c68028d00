"""Indices that are checked once on the host, and then serve any number of launches.

Checking a tensor that is already on a GPU would wait for the GPU. A launcher that is given one of
these objects copies nothing, waits for nothing and loops over nothing, so a CUDA graph can hold it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from kvsan_kernels.cache import Cache, LaunchRefused

Array = NDArray[np.int64]
Numbers = Sequence[int] | Array | torch.Tensor
Tables = Sequence[Sequence[int]] | Array | torch.Tensor


def on_host(numbers: Numbers | Tables) -> Array:
    array = numbers.cpu().numpy() if isinstance(numbers, torch.Tensor) else np.asarray(numbers)
    if array.size and array.dtype.kind not in "iu":
        raise LaunchRefused(f"indices must be integers, not {array.dtype}")
    return array.astype(np.int64)


def padded(tables: Tables, padding: int) -> tuple[Array, Array]:
    """Tables of any lengths as one matrix, and those lengths."""
    if isinstance(tables, torch.Tensor | np.ndarray):
        return on_host(tables), np.full(len(tables), tables.shape[1])
    widths = np.array([len(table) for table in tables], dtype=np.int64)
    matrix = np.full((len(tables), widths.max(initial=1)), padding, dtype=np.int64)
    for row, table in zip(matrix, tables, strict=True):
        row[: len(table)] = on_host(table)
    return matrix, widths


def runs(counts: Array) -> tuple[Array, Array]:
    """For consecutive runs of these lengths: the run of each item, and its place in that run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (counts.cumsum() - counts)[run]


def one_each(**columns: Numbers) -> list[Array]:
    """Columns that describe the same rows."""
    arrays = [on_host(column) for column in columns.values()]
    if any(array.shape != (arrays[0].size,) for array in arrays):
        raise LaunchRefused(f"{', '.join(columns)} must have one entry for each row")
    return arrays


def records(columns: Sequence[Array], device: torch.device) -> torch.Tensor:
    """[record, field], for a kernel of which each program reads one record."""
    return torch.from_numpy(np.stack(columns, axis=1)).to(device)


@dataclass(frozen=True)
class Indices:
    """Slots or blocks on the pool's device, with their range remembered on the host."""

    tensor: torch.Tensor
    least: int
    most: int

    @classmethod
    def of(
        cls, numbers: "Numbers | Indices", device: torch.device, dimensions: int = 1
    ) -> "Indices":
        if isinstance(numbers, Indices):
            return numbers
        array = on_host(numbers)
        if array.ndim != dimensions:
            raise LaunchRefused(
                f"indices of shape {array.shape} should have {dimensions} dimensions"
            )
        least, most = int(array.min(initial=0)), int(array.max(initial=-1))
        return cls(torch.from_numpy(np.ascontiguousarray(array)).to(device), least, most)

    def within(self, what: str, limit: int, least: int = 0) -> torch.Tensor:
        if self.least < least or self.most >= limit:
            outside = self.least if self.least < least else self.most
            raise LaunchRefused(f"{what} {outside} lies outside the pool's {limit}")
        return self.tensor


@dataclass(frozen=True)
class Batch:
    """Requests for attention. One has `length` positions, and queries for the last `count`."""

    tables: Indices
    block_size: int
    lengths: Array
    counts: Array
    capacities: Array
    """The positions that each table has columns for."""

    @classmethod
    def of(cls, cache: Cache, tables: Tables, lengths: Numbers, query_counts: Numbers) -> "Batch":
        matrix, widths = padded(tables, 0)
        widths, length, count = one_each(tables=widths, lengths=lengths, query_counts=query_counts)
        capacity = widths * cache.block_size
        for bad in np.flatnonzero((count < 1) | (count > length) | (length > capacity))[:1]:
            raise LaunchRefused(
                f"a table of {widths[bad]} blocks cannot serve "
                f"{count[bad]} queries on {length[bad]} positions"
            )
        if max(capacity.max(initial=0), len(cache.pool)) > 1 << 30:
            raise LaunchRefused("positions and blocks are limited to 2**30; only offsets are wider")
        blocks = Indices.of(matrix, cache.pool.device, dimensions=2)
        narrow = Indices(blocks.within("block", len(cache.pool)).int(), blocks.least, blocks.most)
        return cls(narrow, cache.block_size, length, count, capacity)
