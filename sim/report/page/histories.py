"""What has happened to each block that a page draws. The page cuts this down to one slot."""

from collections import deque
from collections.abc import Mapping

from sim.report.page.framing import Focus
from sim.report.page.lanes import transfer_verb
from sim.report.page.takes import Json, name_of
from sim.report.page.touches import Touch, masked, moved, touches
from sim.search.runner import PoolView
from sim.trace.ops import Access, Copy, Litter, Op, Read, Release, StateRead, Take, Transfer, Zero

ENTRIES_KEPT = 1500
"""For each block."""


class Histories:
    """A block is followed from the start if it is in focus, else from when the cast takes it."""

    def __init__(self, pools: Mapping[str, PoolView], focus: Focus) -> None:
        self._pools = pools
        self._cast = focus.cast
        self._logs: dict[str, dict[int, deque[Json]]] = {name: {} for name in pools}
        self._last_reads: dict[tuple[str, int], dict[tuple[object, ...], Json]] = {}
        self._followed_since: dict[tuple[str, int], int] = {}
        for pool, block in focus.blocks:
            if pool in pools:
                self._logs[pool][block] = deque(maxlen=ENTRIES_KEPT)

    def note(self, pool: str, op: Op, with_reads: bool) -> None:
        if isinstance(op, Read | StateRead):
            if with_reads:
                self._note_read(pool, op)
        elif isinstance(op, Litter):
            for block in self._logs[pool].keys() & op.table:
                self._log(pool, block, {"verb": "junk", "step": op.step, "request": op.request.id})
        elif isinstance(op, Transfer):
            self._note_transfer(op)
        elif isinstance(op, Access):
            for touch in touches(op, self._pools[pool].groups[op.group]):
                if touch.block in self._logs[pool]:
                    entry = _touched("write", op, touch) | {"start": op.start}
                    self._log(pool, touch.block, entry | {"rejected_from": op.rejected_from})
        elif isinstance(op, Take | Release):
            self._note_table_edit(pool, op)
        elif isinstance(op, Zero):
            for block in op.blocks:
                self._log(pool, block, {"verb": "zero", "step": op.step})
                if op.reach > 1:
                    self._log(pool, block + 1, {"verb": "spill", "step": op.step, "block": block})
        elif isinstance(op, Copy):
            self._log(pool, op.destination, {"verb": "copy", "step": op.step, "block": op.source})

    def of(self, pool: str, block: int) -> Json:
        """`since` is the step before which nothing is known."""
        log = self._logs[pool].get(block, deque())
        since = self._followed_since.get((pool, block), 0)
        return {"entries": list(log), "since": log[0]["step"] if len(log) == log.maxlen else since}

    def _note_table_edit(self, pool: str, op: Take | Release) -> None:
        logs = self._logs[pool]
        if self._cast is None or op.request.id in self._cast:
            for block in op.blocks:
                if block and block not in logs:
                    logs[block] = deque(maxlen=ENTRIES_KEPT)
                    self._followed_since[pool, block] = 0 if self._cast is None else op.step
        entry = {"step": op.step, "request": name_of(op.request), "group": op.group}
        if isinstance(op, Take):
            entry["verb"] = "hit" if op.hit else "take"
        else:
            entry |= {"verb": "free", "cause": op.cause}
        for block in filter(None, logs.keys() & op.blocks):
            self._log(pool, block, entry)

    def _note_transfer(self, op: Transfer) -> None:
        ends = (
            ("send", op.source_pool, op.destination_pool),
            ("fill", op.destination_pool, op.source_pool),
        )
        for verb, pool, other in ends:
            for touch in moved(op, pool, self._pools[pool].groups):
                about = {"transfer": transfer_verb(op), "other": other, "failed": op.failed}
                self._log(pool, touch.block, _touched(verb, op, touch) | about)

    def _note_read(self, pool: str, op: Read | StateRead) -> None:
        """The same read in step after step is one entry."""
        group = self._pools[pool].groups[op.group]
        reads = [("read", touch) for touch in touches(op, group)]
        reads += [("load", touch) for touch in masked(op, group)] if isinstance(op, Read) else []
        for verb, touch in reads:
            if (log := self._logs[pool].get(touch.block)) is None:
                continue
            earlier = self._last_reads.setdefault((pool, touch.block), {})
            same = earlier.get((verb, op.request.id, touch))
            if same and same["last_step"] + 1 >= op.step:
                same["last_step"] = op.last_step
            else:
                entry = earlier[verb, op.request.id, touch] = _touched(verb, op, touch)
                log.append(entry)

    def _log(self, pool: str, block: int, entry: Json) -> None:
        if (log := self._logs[pool].get(block)) is not None:
            log.append(entry)
            self._last_reads.pop((pool, block), None)


def _touched(verb: str, op: Access | Transfer, touch: Touch) -> Json:
    who = {"request": name_of(op.request), "group": op.group}
    where = {"low": touch.low, "high": touch.high, "base": touch.base}
    return {"verb": verb, "step": op.step, "last_step": op.last_step, **who, **where}
