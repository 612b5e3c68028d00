"""A page logs what happens to each block that it draws, and the work on each stream."""

from collections import deque
from collections.abc import Iterable, Mapping

from sim.report.page.framing import Focus
from sim.report.page.touches import (
    Json,
    Touch,
    Verb,
    blocks_of,
    is_transfer,
    may_touch,
    mover,
    name_of,
    touches,
)
from sim.report.page.watching import Action
from sim.trace import events
from sim.trace.decode_run import expand
from sim.trace.events import (
    Access,
    Allocate,
    Copy,
    Event,
    Free,
    Load,
    Pool,
    Read,
    Transfer,
    Write,
    Zero,
)
from sim.trace.names import stream_kind, transfer_verb

ENTRIES_KEPT = 1500
"""Each block's log has at most so many entries."""
BLOCKS_NOTED = 64
"""A job names at most so many blocks of each pool."""


class Histories:
    """A block in focus is followed from the start, and another once a drawn request gets it."""

    def __init__(self, pools: Mapping[str, Pool], focus: Focus) -> None:
        self._pools, self._requests = pools, focus.requests
        self._logs: dict[str, dict[int, deque[Json]]] = {name: {} for name in pools}
        self._last_reads: dict[tuple[str, int], dict[tuple[str, Touch], Json]] = {}
        self._followed_since: dict[tuple[str, int], int] = {}
        self._unheard: dict[int, list[Json]] = {}
        """It has the entries of each transfer in flight, by the `id` of its event."""
        for pool, block in focus.blocks:
            if pool in pools:
                self._logs[pool][block] = deque(maxlen=ENTRIES_KEPT)

    def note(self, event: Event, with_reads: bool) -> None:
        followed = self._logs[event.pool].keys()
        if isinstance(event, Read) and with_reads and may_touch(event, followed):
            self._note_read(event)
        elif isinstance(event, Write) and may_touch(event, followed):
            for touch in touches(event, self._pools):
                self._log(event.pool, touch.run.block, _entry(event, touch))
        elif isinstance(event, events.DecodeRun):
            if any(followed & table for table in event.tables if table):
                for one in expand(event, self._pools[event.pool]):
                    self.note(one, with_reads=False)
        elif isinstance(event, Allocate | Free):
            self._note_table_edit(event)
        elif isinstance(event, Copy | Transfer):
            self._note_copy(event)
        elif isinstance(event, Load):
            self._log(event.pool, event.block, _landing(event))
        elif isinstance(event, events.Garbage):
            entry = {"verb": Verb.GARBAGE, "step": event.step, "request": name_of(event.request)}
            for block in followed & event.blocks:
                self._log(event.pool, block, entry)
        elif isinstance(event, Zero):
            self._note_zero(event)

    def hear(self, ended: Iterable[Event], step: int) -> None:
        """A transfer lasts until the step in which the scheduler hears it end."""
        for work in ended:
            for entry in self._unheard.pop(id(work), ()):
                entry["last_step"] = step

    def of(self, pool: str, block: int) -> Json:
        """Return a block's entries, and as `since` the step before which nothing is known."""
        log = self._logs[pool].get(block, deque())
        since = self._followed_since.get((pool, block), 0)
        return {"entries": list(log), "since": log[0]["step"] if len(log) == log.maxlen else since}

    def _note_table_edit(self, edit: Allocate | Free) -> None:
        logs = self._logs[edit.pool]
        if self._requests is None or edit.request.id in self._requests:
            for block in edit.blocks:
                if block and block not in logs:
                    logs[block] = deque(maxlen=ENTRIES_KEPT)
                    self._followed_since[edit.pool, block] = edit.step if self._requests else 0
        entry = {"step": edit.step, "request": name_of(edit.request), "group": edit.group}
        if isinstance(edit, Allocate):
            entry["verb"] = Verb.HIT if edit.hit else Verb.ALLOCATE
        else:
            entry |= {"verb": Verb.FREE, "cause": edit.cause}
        for block in filter(None, logs.keys() & edit.blocks):
            self._log(edit.pool, block, entry)

    def _note_zero(self, zero: Zero) -> None:
        for block in zero.blocks if zero.reach > 1 else self._logs[zero.pool].keys() & zero.blocks:
            self._log(zero.pool, block, {"verb": Verb.ZERO, "step": zero.step})
            if zero.reach > 1:
                spill = {"verb": Verb.SPILL, "step": zero.step, "block": block}
                self._log(zero.pool, block + 1, spill)

    def _note_copy(self, copy: Copy | Transfer) -> None:
        both = list(touches(copy, self._pools))
        if not is_transfer(copy):
            sources = [touch for touch in both if touch.verb is Verb.SEND]
            for source, touch in zip(sources, both[len(sources) :], strict=False):
                about = {"verb": Verb.COPY, "block": source.run.block}
                self._log(copy.pool, touch.run.block, _entry(copy, touch) | about)
            return
        about = {"transfer": transfer_verb(copy, self._pools), "failed": copy.failed}
        for touch in both:
            other = None
            if isinstance(copy, Copy):
                other = copy.pool if touch.verb is Verb.SEND else copy.source_pool
            entry = _entry(copy, touch) | about | {"other": other}
            self._unheard.setdefault(id(copy), []).append(entry)
            self._log(touch.pool, touch.run.block, entry)

    def _note_read(self, read: Read) -> None:
        """The same read in step after step makes one entry."""
        for touch in touches(read, self._pools):
            if (log := self._logs[read.pool].get(touch.run.block)) is None:
                continue
            earlier = self._last_reads.setdefault((read.pool, touch.run.block), {})
            same = earlier.get((read.request.id, touch))
            if same and same["last_step"] + 1 >= read.step:
                same["last_step"] = read.step
            else:
                entry = earlier[read.request.id, touch] = _entry(read, touch)
                log.append(entry)

    def _log(self, pool: str, block: int, entry: Json) -> None:
        if (log := self._logs[pool].get(block)) is not None:
            log.append(entry)
            self._last_reads.pop((pool, block), None)


class Jobs:
    """The page draws a bar for each job. A step's rows are one job, and so is a request's load."""

    def __init__(self, pools: Mapping[str, Pool]) -> None:
        self._pools = pools
        self.jobs: list[Json] = []
        self._last: Event | None = None
        self._unheard: dict[int, Json] = {}
        """It has the job of each piece of work, by the `id` of that event."""

    def note(self, action: Action, step: int, is_drawn: bool) -> None:
        event = action.event
        for work in action.ended:
            self._unheard.pop(id(work), {}).setdefault("heard", step)
        if not (is_drawn and isinstance(event, Access | Zero | Copy | Transfer)):
            return
        about = {"step": step, **self._describe(event)}
        if not self._continues(event, about):
            self.jobs.append({"id": len(self.jobs), **about, "blocks": {}})
        job = self._unheard[id(event)] = self.jobs[-1]
        if isinstance(event, Transfer) and event.writes:
            job["verb"] = about["verb"]
        self._last = event
        if action.awaited and (earlier := self._unheard.get(id(action.awaited.work))):
            job["after"] = earlier["id"]
        for pool, block in blocks_of(event, self._pools):
            noted = job["blocks"].setdefault(pool, [])
            if len(noted) < BLOCKS_NOTED and block not in noted:
                noted.append(block)

    def _continues(self, event: Access | Zero | Copy | Transfer, about: Json) -> bool:
        """A Transfer names no request, so its stream tells it apart. Each pool may tell of it."""
        last = self._last
        if not (isinstance(event, Transfer) and isinstance(last, Transfer)):
            return bool(self.jobs) and about.items() <= self.jobs[-1].items()
        if (last.step, last.stream, last.failed) != (event.step, event.stream, event.failed):
            return False
        return last.pool != event.pool or bool(last.writes) == bool(event.writes)

    def _describe(self, event: Access | Zero | Copy | Transfer) -> Json:
        """A job on the stream of a pool's forward pass names that pool, and others their stream."""
        pool = self._pools[event.pool]
        is_forward = pool.tiles and event.stream == pool.stream
        place = {"pool": pool.name} if is_forward else {"stream": stream_kind(event.stream)}
        if is_transfer(event):
            whose = {"request": mover(event), "failed": event.failed}
            return {**place, **whose, "verb": transfer_verb(event, self._pools)}
        return {**place, "verb": {Zero: Verb.ZERO, Copy: Verb.COPY}.get(type(event), Verb.ROWS)}


def _entry(event: Read | Write | Copy | Transfer, touch: Touch) -> Json:
    when = {"step": event.step, "last_step": event.step}
    what = {"base": touch.run.base, "rejected_from": touch.rejected_from}
    return {**touch.to_json(), **when, **what, "request": mover(event)}


def _landing(load: Load) -> Json:
    contents = [
        {"low": one.slot, "high": one.slot + one.count, "base": one.position - one.slot}
        | {"request": one.request and name_of(one.request), "rejected": one.rejected}
        for one in load.contents
    ]
    return {"verb": Verb.LAND, "step": load.step, "group": load.group, "contents": contents}
