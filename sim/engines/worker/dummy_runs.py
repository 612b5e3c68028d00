"""What a worker writes for no request: at start-up, in a dummy step, and to pad a batch."""

from collections.abc import Iterator
from math import nan

from sim.caches.groups import NULL_BLOCK, Blocks
from sim.engines.layout import Layout
from sim.engines.worker.calibration import Calibration
from sim.trace.events import Event, Garbage, Write, Zero
from sim.trace.request import Request, dummy

Origin = tuple[int, str, str]
"""It is the step, the pool and the stream of an event."""


DUMMY_TOKEN = dummy("a dummy token", 2)


def start_up(layout: Layout, calibration: Calibration, origin: Origin) -> Iterator[Event]:
    worker = layout.worker
    if worker.memory == "zeros" and worker.warm_up is None:
        return
    index = next((i for i, group in enumerate(layout.groups) if group.is_attention), 0)
    every_block = tuple(range(layout.num_blocks))

    def garbage(writer: Request, blocks: Blocks) -> Garbage:
        stop = len(blocks) * layout.groups[index].page_slots
        return Garbage(*origin, writer, index, 0, stop, stop, 0, blocks, calibration.written[index])

    if worker.memory == "uninitialised":
        yield garbage(dummy("uninitialised memory", 3), every_block)
    if worker.warm_up is not None:
        peak = nan if isinstance(worker.warm_up, str) else worker.warm_up
        calibration.apply(calibration.warm_up(peak))
        yield garbage(dummy("warm-up", 4, finite=peak is not nan), every_block[NULL_BLOCK + 1 :])
        if layout.policies.warm_up_scrub():
            yield Zero(*origin, every_block)


def dummy_write(
    layout: Layout, calibration: Calibration, origin: Origin, writer: Request, slot: int
) -> Iterator[Event]:
    """Store one token that belongs to no request. The kernel skips a negative slot."""
    for index, group in enumerate(layout.groups):
        if group.is_attention and slot >= 0:
            block, start = divmod(slot, group.block_size)
            blocks, stop = (block,) if block < layout.num_blocks else (), start + 1
            codecs = calibration.written[index]
            yield Write(*origin, writer, index, start, stop, stop, 0, blocks, codecs)
