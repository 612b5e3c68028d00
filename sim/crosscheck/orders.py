"""Two accesses that nothing orders: slices that play them as issued, and the other way round."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sim.core.groups import round_down
from sim.core.ops import HOST, SCHEDULER, Access, Op, Read, StateRead, Transfer, Zero
from sim.crosscheck.journal import Arrival, Entry, Journal, Page
from sim.crosscheck.script import Action, Piece, Probe, Script, frozen, has_output, loaded_blocks
from sim.crosscheck.slices import rebuild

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
    """The other order, in words."""
    as_issued: Script
    swapped: Script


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
        self.meetings = 0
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
        self.meetings += 1
        first, second = self._traces.get(earlier), self._traces.get(later)
        if not (first and second) or len(self.swaps) >= self._most:
            return  # A transfer that fails moves nothing.
        names = _name(earlier), _name(later)
        if first.read or first.pool != pool:
            now = self._journal.snapshot(pool, [block])[block]
            order = "{} reads block {block} after {}".format(*names, block=block)
            self.swaps += self._reading(order, earlier, first, block, now)
        elif second.read or second.pool != pool:
            order = "{1} reads block {block} before {0} lands".format(*names, block=block)
            self.swaps += self._reading(order, later, second, block, first.before.get(block, ()))
        else:
            order = "{} lands in block {block} after {}".format(*names, block=block)
            self._unclaimed[pool, block] = order, [new for at, new in first.added if at == block]

    def claim(self, op: Op) -> None:
        """Call it after each Op. Whoever next has content in a contested block is its victim."""
        trace = self._traces.get(op) if self._unclaimed else None
        if not (trace and isinstance(op, Access | Transfer)):
            return
        for block, _ in trace.added:
            if (key := (trace.pool, block)) in self._unclaimed:
                (order, late), page = self._unclaimed[key], self._journal.pages[trace.pool][block]
                if swaps := [*self._read_back(order, op, *key, page, (*page, *late))]:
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
        self, order: str, op: Op, trace: _Trace, block: int, other: Page
    ) -> Iterator[Swap]:
        """A row or a transfer finds `other` in the block."""
        journal, pool = self._journal, trace.pool
        if trace.read and has_output(trace.read, journal.pools[pool].groups[trace.read.group]):
            probe = Probe(trace.read, None, pool=pool)
            yield self._swap(order, probe, trace.before, trace.before | {block: other})
        for target, arrival in trace.added:
            if isinstance(op, Transfer) and isinstance(arrival, Arrival) and block in arrival.sent:
                late = arrival._replace(sent=arrival.sent | {block: other})
                pages = ((*trace.before[target], entry) for entry in (arrival, late))
                yield from self._read_back(order, op, pool, target, *pages)

    def _read_back(
        self, order: str, op: Access | Transfer, pool: str, block: int, page: Page, other: Page
    ) -> Iterator[Swap]:
        """Make up a read of what the Op's request has in this block: the run may reach none."""
        group = self._journal.pools[pool].groups[op.group]
        slots = self._journal.slots(pool, page, op.group)
        own = {
            held[1]: held[0]
            for slot, held in enumerate(slots)
            if held and _is_due(op, slot, held, len(slots), group.drafter)
        }
        if not own:
            return
        stop = first = max(own) + 1
        while first - 1 in own:
            first -= 1
        row = op.step, op.request, op.group
        read: Read | StateRead | None = None
        if group.kind == "mamba":
            read = StateRead(*row, [block], stop, stop + 1, stop + 1, op.step, (), 0)
        elif group.kind == "ring":
            ratio = group.compress_ratio
            start = stop if stop % ratio else stop - 1
            if first <= (opened := round_down(start, ratio)) < start:
                read = Read(*row, [block], start, opened + ratio, opened + ratio, op.step, (), 1)
        else:
            table = [0] * (first // group.block_size) + [block]
            read = Read(*row, table, stop - 1, stop, stop, op.step, own[first].codecs, 1)
        if read:
            probe = Probe(read, None, pool=pool, window=(stop - first) * group.is_attention)
            yield self._swap(order, probe, {block: page}, {block: other})

    def _swap(self, order: str, probe: Probe, *pages: dict[int, Page]) -> Swap:
        as_issued, swapped = ([*rebuild(self._journal, probe.pool, one), probe] for one in pages)
        return Swap(order, as_issued, swapped)


def _is_due(
    op: Access | Transfer, slot: int, held: tuple[Piece, int], size: int, ahead: int
) -> bool:
    piece, position = held
    shared = piece.request.content.common_prefix(op.request.content) - ahead
    return position % size == slot and position < min(piece.rejected_from, shared)


def _name(op: Op) -> str:
    if isinstance(op, Transfer):
        return f"{op.request.id}'s {'store' if op.destination_pool == HOST else 'load'}"
    if isinstance(op, Access):
        return f"{op.request.id}'s row of step {op.step}"
    return f"the {'zeroing' if isinstance(op, Zero) else 'page copy'} of step {op.step}"
