"""Turn the slots that a kernel is given into the pages of an event."""

from typing import NamedTuple

import numpy as np

from sim.caches.groups import Blocks, ceil_div
from sim.engines.sglang.cpu.pools import DevicePool, Slots
from sim.errors import EngineCrash


class Address(NamedTuple):
    base: int
    """The first page begins at this position."""
    pages: Blocks
    unit: int = 0
    """It is 1 if the slots do not lie in line within their pages, and each is told by itself."""


def address_of(pool: DevicePool, start: int, slots: Slots, source: str | None) -> Address:
    """The slots are those of the positions from `start` on."""
    size, listed = pool.page_size, slots.tolist()
    if size == 1 or not listed:
        return Address(start, within(pool, tuple(listed), source))
    offset = start % size
    pages = tuple(slot // size for slot in listed[: offset > 0] + listed[-offset % size :: size])
    if len(pages) == 1:
        is_in_line = listed == [*range(first := pages[0] * size + offset, first + len(listed))]
    else:
        in_line = (np.array(pages)[:, None] * size + np.arange(size)).ravel()
        is_in_line = np.array_equal(in_line[offset : offset + len(listed)], slots)
    if is_in_line:
        return Address(start - offset, within(pool, pages, source))
    within(pool, tuple(slot // size for slot in listed), source)
    return Address(start, tuple(listed), 1)


def within(pool: DevicePool, pages: Blocks, source: str | None) -> Blocks:
    """A GPU would fault on a page that the pool does not have."""
    if pages and not 0 <= min(pages) <= max(pages) < pool.declared.num_blocks:
        wild = min(pages) if min(pages) < 0 else max(pages)
        message = f"a kernel is given page {wild}, which the {pool.name} pool does not have"
        raise EngineCrash(message, source or "")
    return pages


class Reads:
    """A request's next read mostly repeats its last, so only its new slots are worked out.

    Every slot is still compared with what the table held before.
    """

    def __init__(self) -> None:
        self._start, self._slots, self._pages = 0, b"", Blocks()

    def address_of(self, pool: DevicePool, start: int, slots: Slots, source: str | None) -> Address:
        address = self._extended(pool, start, slots, source)
        address = address or address_of(pool, start, slots, source)
        self._start, self._pages = start, address.pages
        self._slots = b"" if address.unit else slots.tobytes()
        return address

    def _extended(
        self, pool: DevicePool, start: int, slots: Slots, source: str | None
    ) -> Address | None:
        size, width, passed = pool.page_size, slots.itemsize, start - self._start
        count = min(len(slots), len(self._slots) // width - passed)
        if passed < 0 or count < 1:
            return None
        if not self._slots.startswith(slots[:count].tobytes(), passed * width):
            return None
        tail = address_of(pool, start + count - 1, slots[count - 1 :], source)
        first = self._start // size
        known = self._pages[start // size - first : ceil_div(start + count, size) - first]
        return None if tail.unit else Address(start - start % size, known + tail.pages[1:])
