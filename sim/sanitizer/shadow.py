"""Shadow memory: for every byte of a pool, the write that it last saw.

It holds extents and not slots, and content is a request's prefix and a range. Slot `t` of a block
of `b` covers the part from `t/b` to `(t+1)/b` of its page, and a Mamba state covers all of it.

That is vLLM's default, token-major layout. In a head-major page, as FlashInfer has on Blackwell, a
slot has a strip in each head, and in nvfp4 its data and its scales lie apart. The leftovers of a
partly written page may then lie under other slots than they do here.
"""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, lcm
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import replace

from sim.caches.codecs import Codecs
from sim.caches.groups import Blocks, Group
from sim.trace.events import PADDING, Copy, Load, Transfer, Zero
from sim.trace.request import NOBODY, Request
from sim.trace.slots import SlotRun, page_of


class Writer(Struct, frozen=True, gc=False):
    request: Request
    group: int
    codecs: Codecs
    holding: object
    """It tells this request's writes since its last admission to this pool from all others."""
    load: Load | None = None
    """The bytes came with this, and were computed elsewhere or earlier."""


class Extent(Struct, frozen=True, gc=False):
    """One writer filled cells `low` to `high` of a page, in steps `first_step` to `last_step`."""

    low: int
    high: int
    writer: Writer
    base: int
    """For this writer, slot 0 of the page stands for this position."""
    rejected: bool
    first_position: int
    first_step: int
    last_step: int


Page = tuple[Extent, ...]
"""The extents are disjoint and in order. Cells that lie in none are zeros."""


class Fill(Struct, frozen=True, gc=False, eq=False):
    """It stands for each page that one write filled whole, which spares an Extent for each."""

    writer: Writer
    step: int


@dataclass(slots=True)
class Received:
    copy: Copy
    last_step: int
    """The scheduler heard in this step that the copy had ended. Until then it is the first."""


class Shadow:
    """A page is divided into cells, so that a slot of any group is a whole number of them."""

    def __init__(self, groups: Sequence[Group], num_blocks: int) -> None:
        self._groups = groups
        self.cells = lcm(*(group.page_slots for group in groups))
        self.slot_cells = [self.cells // group.page_slots for group in groups]
        self.pages: list[Page | Fill] = [()] * num_blocks
        self._bases = array("q", [0]) * num_blocks
        """Where a page is a Fill, its slot 0 stands for this position."""
        self.zeroed: list[Zero | None] = [None] * num_blocks
        self.received: dict[int, Received] = {}
        self.loaded: dict[int, Load] = {}
        """These blocks have not been zeroed since their last Load."""
        self.awaited: dict[int, Transfer] = {}
        """Each of these blocks has been the target of a Transfer, and of no Load since."""

    def page(self, block: int) -> Page:
        page = self.pages[block]
        if isinstance(page, tuple):
            return page
        base = self._bases[block]
        return (Extent(0, self.cells, page.writer, base, False, base, page.step, page.step),)

    def extents_in(self, run: SlotRun, group: int) -> Iterator[tuple[int, int, Extent]]:
        """Yield each extent that meets these slots, with the cells that it has of them."""
        width = self.slot_cells[group]
        low, high = (run.start - run.base) * width, (run.stop - run.base) * width
        for extent in self.page(run.block):
            if extent.high > low and extent.low < high:
                yield max(low, extent.low), min(high, extent.high), extent

    def filled_alike(self, blocks: Blocks, base: int, size: int) -> int:
        """Count the leading blocks that one write filled, with the positions from `base` on."""
        if len(blocks) < 2:
            return 0
        of_each = itemgetter(*blocks)
        pages, bases = of_each(self.pages), of_each(self._bases)
        count = pages.count(pages[0])
        while count and pages[count - 1] is not pages[0]:
            count -= 1
        in_order = bases[:count] == tuple(range(base, base + count * size, size))
        return count if in_order and pages[:count].count(pages[0]) == count else 0

    def fill(self, blocks: Blocks, fill: Fill, base: int, size: int) -> None:
        """Note that whole pages get the positions from `base` on."""
        pages, bases = self.pages, self._bases
        for block in blocks:
            pages[block] = fill
            bases[block] = base
            base += size

    def paint(
        self,
        block: int,
        base: int,
        start: int,
        stop: int,
        writer: Writer,
        rejected: bool,
        first_step: int,
        last_step: int,
    ) -> None:
        """Note a write to a SlotRun. It extends the same writer's extent that it follows."""
        width = self.slot_cells[writer.group]
        low, high = (start - base) * width, (stop - base) * width
        before: Page = ()
        after: Page = ()
        page = self.pages[block] if high - low < self.cells else ()
        for old in page if isinstance(page, tuple) else self.page(block):
            if old.high > high:
                after += (old if old.low >= high else replace(old, low=high),)
            if old.low >= low:
                continue
            follows = old.high >= low and old.writer is writer and old.base == base
            if follows and not (rejected or old.rejected):
                low, start, first_step = old.low, old.first_position, old.first_step
            else:
                before += (old if old.high <= low else replace(old, high=low),)
        new = (Extent(low, high, writer, base, rejected, start, first_step, last_step),)
        self.pages[block] = before + new + after

    def zero(self, event: Zero) -> None:
        pages, zeroed = self.pages, self.zeroed
        for block in event.blocks if self.loaded and event.reach >= 1 else ():
            self.loaded.pop(block, None)
        if event.reach == 1:
            for block in event.blocks:
                pages[block] = ()
                zeroed[block] = event
            return
        for first in event.blocks:
            for block, share in ((first, min(event.reach, 1)), (first + 1, event.reach - 1)):
                if share > 0 and block < len(pages):
                    # A cell that is zeroed in part is neither cleared of junk nor still right.
                    whole = int if block == first else ceil
                    self._splice(block, 0, whole(share * self.cells), [])
                    zeroed[block] = event

    def load(self, event: Load, codecs: Codecs) -> None:
        """Replace a page, and forget the zeroing and the copy that no longer show in it."""
        block, step = event.block, event.step
        self.pages[block], self.zeroed[block], self.loaded[block] = (), None, event
        self.received.pop(block, None)
        self.awaited.pop(block, None)
        for content in event.contents:
            writer = Writer(content.request or NOBODY, event.group, codecs, event, event)
            start, base = content.position, content.position - content.slot
            if content.count:
                run = SlotRun(block, base, start, start + content.count)
                self.paint(*run, writer, content.rejected, step, step)

    def receive(self, received: Received, source: "Shadow") -> list[int]:
        """Apply a copy into this pool, and return the blocks that it was for."""
        copy = received.copy
        group, width = self._groups[copy.group], self.slot_cells[copy.group]
        targets = [page_of(copy, group, page) for page in copy.destinations[: len(copy.sources)]]
        # Every source is read before any destination is written, since the two may overlap.
        pairs = zip(copy.sources, targets, strict=False)
        arriving = [source._lifted(copy, page, target.start, width) for page, target in pairs]
        for target, extents in zip(targets, arriving, strict=True):
            self.received[target.block] = received
            if not copy.failed:
                self._splice(target.block, target.start * width, target.stop * width, extents)
        return [target.block for target in targets]

    def _lifted(self, copy: Copy, page: int, slot: int, width: int) -> list[Extent]:
        """Return a source page as it would lie from `slot` on, in slots of `width` cells."""
        run = page_of(copy, self._groups[copy.group], page)
        if page == PADDING or run.block >= len(self.pages):
            return []
        own_width, lifted = self.slot_cells[copy.group], []
        for *cells, extent in self.extents_in(run, copy.group):
            low, high = (cell * width // own_width + (slot - run.start) * width for cell in cells)
            if low < high:
                first = max(extent.first_position, extent.base + run.start)
                base = extent.base + run.start - slot
                lifted.append(replace(extent, low=low, high=high, base=base, first_position=first))
        return lifted

    def _splice(self, block: int, low: int, high: int, new: list[Extent]) -> None:
        """Put `new` in place of whatever lay in cells `low` to `high`."""
        page = self.page(block)
        before = [replace(old, high=min(old.high, low)) for old in page if old.low < low]
        after = [replace(old, low=max(old.low, high)) for old in page if old.high > high]
        if before and new and replace(before[-1], high=new[0].high) == _joined(before[-1], new[0]):
            new[0] = _joined(before.pop(), new[0])
        self.pages[block] = (*before, *new, *after)


def _joined(first: Extent, second: Extent) -> Extent:
    """Return `second`, reaching back over `first` if the two touch."""
    if first.high != second.low:
        return second
    return replace(second, low=first.low, first_position=first.first_position)
