"""What a worker does to the pool when no request is being served: start-up, and dummy steps."""

from collections.abc import Iterator
from math import nan

from sim.caches.groups import NULL_BLOCK
from sim.engines.layout import Layout
from sim.engines.worker.calibration import Calibration
from sim.trace.ops import Litter, Op, Write, Zero
from sim.trace.request import Request
from sim.trace.tokens import Tokens


def _junk(name: str, number: int, finite: bool = False) -> Request:
    """No real request has a negative index or token."""
    return Request(name, -number, 0, Tokens((), -number << 48), 1, 1, finite=finite)


_DUMMY = _junk("a dummy token", 2)


def start_up(layout: Layout, calibration: Calibration, now: int) -> Iterator[Op]:
    worker = layout.worker
    if worker.memory == "zeros" and worker.warm_up is None:
        return
    index = next((i for i, group in enumerate(layout.groups) if group.is_attention), 0)
    every_block = list(range(layout.num_blocks))

    def litter(writer: Request, blocks: list[int]) -> Litter:
        stop = len(blocks) * layout.groups[index].page_slots
        return Litter(now, writer, index, blocks, 0, stop, stop, now, calibration.written[index])

    if worker.memory == "uninitialised":
        yield litter(_junk("uninitialised memory", 3), every_block)
    if worker.warm_up is not None:
        peak = nan if isinstance(worker.warm_up, str) else worker.warm_up
        calibration.apply(calibration.warm_up(peak))
        yield litter(_junk("warm-up", 4, finite=peak is not nan), every_block[NULL_BLOCK + 1 :])
        if layout.policies.warm_up_scrub():
            yield Zero(now, every_block)


def dummy_step(layout: Layout, calibration: Calibration, now: int) -> Iterator[Op]:
    """An idle rank runs one token, to keep step with its peers."""
    slot = layout.policies.dummy_slot()
    for index, group in enumerate(layout.groups):
        if group.is_attention and slot >= 0:
            block, start = divmod(slot, group.block_size)
            table, stop = [block] if block < layout.num_blocks else [], start + 1
            codecs = calibration.written[index]
            yield Write(now, _DUMMY, index, table, start, stop, stop, now, codecs)
