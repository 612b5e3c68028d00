"""Two accesses that nothing orders: slices that play them as issued, and the other way round."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sim.replay.journal import Arrival, Entry, Journal, Page
from sim.replay.script import Action, Probe, Script, frozen, has_output, loaded_blocks
from sim.replay.slices import rebuild
from sim.replay.victims import own_positions, read_back
from sim.trace.ops import SCHEDULER, Access, Op, Read, StateRead, Transfer, name_of

STEPS_REMEMBERED = 3
"""The scheduler has waited for compute's work of any earlier step, so that cannot race."""


class Meeting(NamedTuple):
    """Where two Ops without an order touch the same bytes."""

    earlier: Op
    later: Op
    pool: str
    block: int


class Swap(NamedTuple):
    """Both slices end in the same read."""

    order: str
    """The harmful one, in words."""
    harmful: Script
    harmless: Script
    as_issued: bool = False
    """The harmful order is the order of issue, as when a store begins behind a zeroing."""


class _Trace(NamedTuple):
    """What one Op did."""

    pool: str
    """Where it wrote, or for a read where it read."""
    before: dict[int, Page]
    added: list[tuple[int, Entry]]
    read: Read | StateRead | None = None


class Orders:
    def __init__(self, journal: Journal, most: int) -> None:
        self.swaps: list[Swap] = []
        self.unplayed: str | None = None
        """Why the last race would have no swap, if none had one."""
        self._journal, self._most = journal, most
        self._traces: dict[Op, _Trace] = {}
        self._recent: dict[str, deque[list[Op]]] = defaultdict(deque)
        self._unclaimed: dict[tuple[str, int], tuple[str, list[Entry]]] = {}
        """For a block in which nobody has content yet: an order, and what then lands last."""

    def note(self, op: Op, pool: str, actions: Sequence[Action]) -> None:
        """Call it before the journal has the Op's actions."""
        if op.channel == SCHEDULER:
            for heard in op.waits_for:
                self._traces.pop(heard, None)
        journal = self._journal
        if isinstance(op, Read | StateRead):
            blocks = loaded_blocks(op, journal.pools[pool].groups[op.group])
            self._traces[op] = _Trace(pool, journal.snapshot(pool, blocks), [], frozen(op))
        elif added := [entry for action in actions for entry in journal.entries(action)]:
            self._traces[op] = _Trace(pool, journal.snapshot(pool, dict(added)), added)
        else:
            return
        if not isinstance(op, Transfer):
            self._remember(op, self._recent[pool])

    def meet(self, meeting: Meeting) -> None:
        """Call it once the journal has the later Op's actions."""
        earlier, later, pool, block = meeting
        first, second = self._traces.get(earlier), self._traces.get(later)
        if not (first and second):
            self.unplayed = "one of the two is a transfer that fails, and moves nothing"
            return
        self.unplayed = "in neither order does a request need what lies in the block"
        if len(self.swaps) >= self._most:
            return
        if first.read or first.pool != pool:
            now = self._journal.snapshot(pool, [block])[block]
            orders = _reads(earlier, block, "before", later), _reads(earlier, block, "after", later)
            self.swaps += self._reading(orders, earlier, first, block, now)
        elif second.read or second.pool != pool:
            orders = _reads(later, block, "after", earlier), _reads(later, block, "before", earlier)
            self.swaps += self._reading(orders, later, second, block, first.before.get(block, ()))
        else:
            order = f"{name_of(earlier)} lands in block {block} after {name_of(later)}"
            self._unclaimed[pool, block] = order, [new for at, new in first.added if at == block]

    def claim(self, op: Op) -> None:
        """Call it after each Op. Whoever next has content in a contested block is its victim."""
        trace = self._traces.get(op) if self._unclaimed else None
        if not (trace and isinstance(op, Access | Transfer)):
            return
        for block, _ in trace.added:
            if (key := (trace.pool, block)) in self._unclaimed:
                (order, late), page = self._unclaimed[key], self._journal.pages[trace.pool][block]
                if swaps := [*self._spoiling(order, op, *key, page, (*page, *late))]:
                    self.swaps += swaps
                    del self._unclaimed[key]

    def _remember(self, op: Op, steps: deque[list[Op]]) -> None:
        if not steps or steps[-1][0].step != op.step:
            steps.append([])
        steps[-1].append(op)
        if len(steps) > STEPS_REMEMBERED:
            for old in steps.popleft():
                del self._traces[old]

    def _reading(
        self, orders: tuple[str, str], op: Op, trace: _Trace, block: int, other: Page
    ) -> Iterator[Swap]:
        """In the second of the orders, a row or a transfer finds `other` in the block."""
        journal, pool = self._journal, trace.pool
        if trace.read and has_output(trace.read, journal.pools[pool].groups[trace.read.group]):
            probe = Probe(trace.read, None, pool=pool)
            yield self._swap(orders[1], probe, trace.before | {block: other}, trace.before)
        for target, arrival in trace.added:
            if isinstance(op, Transfer) and isinstance(arrival, Arrival) and block in arrival.sent:
                late = arrival._replace(sent=arrival.sent | {block: other})
                pages = [(*trace.before[target], entry) for entry in (arrival, late)]
                issued, swapped = (len(own_positions(journal, op, pool, page)) for page in pages)
                if issued >= swapped:
                    yield from self._spoiling(orders[1], op, pool, target, *pages)
                else:
                    for swap in self._spoiling(orders[0], op, pool, target, *pages[::-1]):
                        yield swap._replace(as_issued=True)

    def _spoiling(
        self, order: str, op: Access | Transfer, pool: str, block: int, good: Page, bad: Page
    ) -> Iterator[Swap]:
        own = own_positions(self._journal, op, pool, good)
        if probe := read_back(op, self._journal.pools[pool].groups[op.group], pool, block, own):
            yield self._swap(order, probe, {block: bad}, {block: good})

    def _swap(self, order: str, probe: Probe, *pages: dict[int, Page]) -> Swap:
        harmful, harmless = ([*rebuild(self._journal, probe.pool, one), probe] for one in pages)
        return Swap(order, harmful, harmless)


def _reads(reader: Op, block: int, when: str, writer: Op) -> str:
    return f"{name_of(reader)} reads block {block} {when} {name_of(writer)} lands"
