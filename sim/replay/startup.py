"""For a run that never started: first requests that put its geometry on trial."""

from collections.abc import Iterator, Mapping, Sequence

import torch

from kvsan_kernels.offsets import last_offsets
from sim.caches.codecs import Codec
from sim.caches.formats import FORMATS
from sim.caches.groups import Group
from sim.replay.launcher import Launcher
from sim.replay.script import Piece, Probe, Script, Store
from sim.replay.shapes import Shapes
from sim.trace.ops import Read, StateRead
from sim.trace.request import Request
from sim.trace.tokens import Tokens


def first_reads(
    pool: str, shapes: Shapes, granules: Sequence[int], findings: Mapping[int, str]
) -> Iterator[Script]:
    """One for each group that has attention or a finding, which `findings` gives by its kind."""
    groups, strides = shapes.groups, shapes.strides
    widest = max(range(len(groups)), key=lambda n: (strides[n], groups[n].kind != "ring"))
    for index, group in enumerate(groups):
        predicted = findings.get(index)
        if predicted == "index-overflow":  # `misplaced_pages` tries that.
            predicted = None
        if not (group.is_attention or predicted):
            continue
        misfit = group.block_size % group.kernel_block_size or group.state_bytes > group.page_bytes
        reader = widest if strides[index] < strides[widest] and not misfit else index
        store, read = _first_request(reader, groups[reader], granules[reader])
        fits = groups[reader].state_bytes <= groups[reader].page_bytes
        script: Script = [Store(store, pool)] if fits else []
        if reader != index:  # A second request fills the next blocks that the pool hands out.
            other, size = _request("a second request", 1), group.page_slots
            blocks = range(3, 3 * strides[widest] // strides[index] + 1)
            pieces = [Piece(other, index, n, n * size, (n + 1) * size, 1 << 40) for n in blocks]
            script.append(Store(pieces, pool))
        unequal = strides[index] < strides[widest]
        if groups[reader].kind == "ring" and groups[reader].compress_ratio == 1 and unequal:
            predicted = None  # It never reads what it has stored.
        yield [*script, Probe(read, predicted, pool=pool)]


def misplaced_pages(group: Group, num_blocks: int, launcher: Launcher) -> int:
    """At the run's real page size, how many pages does a kernel with its integers miss?"""
    if group.offset_bits >= 64:
        return 0
    elements = max(1, int(group.page_bytes * 8 / FORMATS[group.dtype].bits))
    launcher.launches += 1
    got = last_offsets(num_blocks, elements, group.offset_bits, launcher.place).cpu()
    return int((got != torch.arange(1, num_blocks + 1) * elements - 1).sum())


def _first_request(index: int, group: Group, granule: int) -> tuple[list[Piece], Read | StateRead]:
    """It has blocks 1 and 2, and fills them."""
    request, size = _request("a first request", 0), group.page_slots
    if group.kind == "mamba":
        state = Piece(request, index, 2, 0, 1, 1)
        return [state], StateRead(0, request, index, [1, 2], 1, 2, 2, 0, (), 1)
    if group.kind == "ring":
        stop = group.compress_ratio
        keys = Piece(request, index, 2, 0, 1, 1)
        return [keys], Read(0, request, index, [2], min(1, stop - 1), stop, stop, 0, (), 1)
    codecs, stop = (Codec(group.dtype),), 2 * size
    pieces = [Piece(request, index, n + 1, n * size, (n + 1) * size, stop, codecs) for n in (0, 1)]
    return pieces, Read(0, request, index, [1, 2], 0, stop, stop, 0, codecs, granule)


def _request(name: str, index: int) -> Request:
    return Request(name, index, 0, Tokens([], out_base=index << 40), 1, max_tokens=1)
