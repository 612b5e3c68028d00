"""A run that stopped at start-up gets made-up first requests, which put its sizes to the test."""

from collections.abc import Iterator, Mapping

import torch

from kvsan_kernels.offsets import last_offsets
from sim.caches.codecs import Codec
from sim.caches.formats import FORMATS
from sim.caches.groups import Group, Mamba, Ring
from sim.findings import FindingKind
from sim.replay.launcher import Launcher
from sim.replay.script import Piece, Probe, Script, Store
from sim.replay.shapes import Shapes
from sim.trace.events import Pool, Read
from sim.trace.request import Request
from sim.trace.tokens import ENDLESS, Tokens


def first_reads(pool: Pool, shapes: Shapes, found: Mapping[int, FindingKind]) -> Iterator[Script]:
    """Yield a slice for each group that has attention, or a finding in `found`."""
    groups, strides = shapes.groups, shapes.strides
    widest = max(range(len(groups)), key=lambda n: (strides[n], not isinstance(groups[n], Ring)))
    for index, group in enumerate(groups):
        predicted = found.get(index)
        if predicted == FindingKind.INDEX_OVERFLOW:  # `misplaced_pages` tries that.
            predicted = None
        if not (group.is_attention or predicted):
            continue
        unequal = strides[index] < strides[widest]
        misfit = group.block_size % group.kernel_block_size or group.state_bytes > group.page_bytes
        reader = widest if unequal and not misfit else index
        pieces, read = _first_request(pool, reader, groups[reader])
        script: Script = [Store(pool.name, pieces)]
        if reader != index:  # A second request fills the next blocks that the pool hands out.
            blocks = range(3, 3 * strides[widest] // strides[index] + 1)
            other = _request("a second request", 1)
            script.append(Store(pool.name, _filling(other, index, group, blocks)))
        if isinstance(groups[reader], Ring) and groups[reader].compress_ratio == 1 and unequal:
            predicted = None  # It never reads what it has stored.
        yield [*script, Probe(read, predicted)]


def misplaced_pages(group: Group, num_blocks: int, launcher: Launcher) -> int:
    """Count the pages that a kernel with the group's integers misses, at the real page size."""
    if group.offset_bits >= 64:
        return 0
    elements = max(1, int(group.page_bytes * 8 / FORMATS[group.dtype].bits))
    launcher.launches += 1
    got = last_offsets(num_blocks, elements, group.offset_bits, launcher.place).cpu()
    return int((got != torch.arange(1, num_blocks + 1) * elements - 1).sum())


def _first_request(pool: Pool, index: int, group: Group) -> tuple[list[Piece], Read]:
    """It fills blocks 1 and 2 for attention. A state or a ring has its first token in block 2."""
    request = _request("a first request", 0)
    about = 0, pool.name, pool.stream, request, index
    if group.is_attention:
        codecs, stop = (Codec(group.dtype),), 2 * group.block_size
        read = Read(*about, 0, stop, stop, 0, (1, 2), codecs, stop, pool.tiles[index])
        return _filling(request, index, group, range(1, 3)), read
    stop = 2 if isinstance(group, Mamba) else group.compress_ratio
    start = min(1, stop - 1)
    read = Read(*about, start, stop, stop, 0, (2,), (), start)
    return [Piece(2, 0, 0, 1, request, index, ENDLESS)], read


def _filling(request: Request, index: int, group: Group, blocks: range) -> list[Piece]:
    size = group.page_slots
    spans = ((block, n * size, n * size, (n + 1) * size) for n, block in enumerate(blocks))
    return [Piece(*span, request, index, ENDLESS) for span in spans]


def _request(name: str, index: int) -> Request:
    return Request(name, index, 0, Tokens([], out_base=index << 40), 1, max_tokens=1)
