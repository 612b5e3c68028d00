"""A run that stopped at start-up gets made-up first requests, which put its sizes to the test."""

from collections.abc import Iterator, Mapping, Sequence

import torch

from kvsan_kernels.offsets import last_offsets
from sim.caches.codecs import Codec
from sim.caches.formats import FORMATS
from sim.caches.groups import Mamba, Ring
from sim.findings import FindingKind
from sim.replay.launcher import Launcher
from sim.replay.script import Piece, Probe, Script
from sim.replay.shapes import Shape
from sim.replay.verdict import Ground, Grounds
from sim.trace.events import Pool, Read
from sim.trace.request import Request
from sim.trace.tokens import ENDLESS, Tokens

Found = Mapping[int, FindingKind]
"""It has the kind of each group's finding at start-up."""

_FIRST, _SECOND = (
    Request(name, index, 0, Tokens([], out_base=index << 40), 1, max_tokens=1)
    for index, name in enumerate(["a first request", "a second request"])
)


def first_reads(pool: Pool, shapes: Sequence[Shape], found: Found) -> Iterator[Script]:
    """Yield a slice for each group that has attention, or a finding that is not on its offsets."""
    widest = max(shapes, key=lambda shape: (shape.stride, not isinstance(shape.group, Ring)))
    for shape in shapes:
        group, predicted = shape.group, found.get(shape.index)
        if predicted == FindingKind.INDEX_OVERFLOW:
            predicted = None
        if not (group.is_attention or predicted):
            continue
        unequal = shape.stride < widest.stride
        misfit = group.block_size % group.kernel_block_size or group.state_bytes > group.page_bytes
        reader = widest if unequal and not misfit else shape
        script, read = _first_request(pool, reader)
        if reader is not shape:  # A second request fills the next blocks that the pool hands out.
            blocks = range(3, 3 * widest.stride // shape.stride + 1)
            script += _filling(pool, _SECOND, shape, blocks)
        if isinstance(reader.group, Ring) and reader.group.compress_ratio == 1 and unequal:
            predicted = None  # It never reads what it has stored.
        yield [*script, Probe(read, predicted)]


def try_offsets(pool: Pool, found: Found, launcher: Launcher, grounds: Grounds) -> None:
    """Count the pages that a kernel with each group's integers misses, at the real page size."""
    for index, group in enumerate(pool.groups):
        bits, count, missed = group.offset_bits, pool.num_blocks, 0
        if bits < 64:
            elements = max(1, int(group.page_bytes * 8 / FORMATS[group.dtype].bits))
            launcher.launches += 1
            got = last_offsets(count, elements, bits, launcher.place).cpu()
            missed = int((got != torch.arange(1, count + 1) * elements - 1).sum())
        seen = f"in {bits} bits, the offsets of {missed:,} of {count:,} pages come out wrong"
        if missed and index in found:
            grounds.add(Ground.WRONG_OUTPUT, seen)
        elif missed or found.get(index) == FindingKind.INDEX_OVERFLOW:
            grounds.add(Ground.OUTPUT_DIFFERS, f"the finding for group {index} is not true: {seen}")


def _first_request(pool: Pool, shape: Shape) -> tuple[Script, Read]:
    """It fills blocks 1 and 2 for attention. A state or a ring has its first token in block 2."""
    group, about = shape.group, (0, pool.name, pool.stream, _FIRST, shape.index)
    if group.is_attention:
        codecs, stop = (Codec(group.dtype),), 2 * group.block_size
        read = Read(*about, 0, stop, stop, 0, (1, 2), codecs, stop, pool.tiles[shape.index])
        return list(_filling(pool, _FIRST, shape, range(1, 3))), read
    stop = 2 if isinstance(group, Mamba) else group.compress_ratio
    start = min(1, stop - 1)
    read = Read(*about, start, stop, stop, 0, (2,), (), start)
    return [Piece(2, 0, 0, 1, pool.name, _FIRST, shape.index, ENDLESS)], read


def _filling(pool: Pool, request: Request, shape: Shape, blocks: range) -> Iterator[Piece]:
    size = shape.group.page_slots
    for column, block in enumerate(blocks):
        start = column * size
        yield Piece(block, start, start, start + size, pool.name, request, shape.index, ENDLESS)
