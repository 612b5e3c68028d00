"""This module follows a replay, and makes a frame of each step that the page shows."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from math import isfinite

from msgspec.structs import replace

from sim.caches.codecs import Codec
from sim.caches.formats import FORMATS
from sim.caches.groups import NULL_BLOCK
from sim.report.page.framing import Focus, Framing
from sim.report.page.histories import Histories, Jobs
from sim.report.page.memory import Pages, PoolPicture
from sim.report.page.narration import decision, narrate
from sim.report.page.touches import Json, name_of, touches
from sim.report.page.watching import Action, Side, StepWatcher
from sim.trace import events
from sim.trace.events import Access, Copy, DecodeRun, EndStep, Event, Pool, Read, TableEdit, Write
from sim.trace.request import Request

REQUESTS_DRAWN = 4
BLOCKS_DRAWN = 20
EVENTS_TOLD = 40
WAITING_NAMED = 8
CACHES_DRAWN = 6
QUEUE_HEAD, QUEUE_TAIL = 40, 8
_ENDS_WAITING = (Write, DecodeRun, events.Finish, events.Stall)


class FrameWatcher(StepWatcher):
    """One frame holds all pools' steps of one number. A slower node joins the latest frame."""

    def __init__(self, side: Side, framing: Framing) -> None:
        steps = (step for step in framing.steps if step <= side.outline.last)
        super().__init__(side, max(steps, default=-1))
        self._framing, self.row_by_row = framing, side.outline.first in framing.steps
        self._histories, self._jobs = Histories(self.pools, framing.overall), Jobs(self.pools)
        self._frames: dict[int, Json] = {}
        self._actions: list[Action] = []
        """These belong to the latest frame."""
        self._as_read: Pages = {}
        self._newly_read: Pages = {}
        self._waiting: dict[Request, None] = {}

    def see(self, event: Event) -> None:
        self._histories.note(event, with_reads=self.row_by_row)
        if self.row_by_row and isinstance(event, Read):
            self._keep_as_read(event)
        elif event.pool == self.own_pool and isinstance(event, events.Arrive | events.Preempt):
            self._waiting[event.request] = None
        elif event.pool == self.own_pool and isinstance(event, _ENDS_WAITING):
            self._waiting.pop(event.request, None)
        super().see(event)

    def end_step(self, end: EndStep, actions: list[Action]) -> None:
        for action in actions if self.outline.concurrent else ():
            self._jobs.note(action, self.now, is_drawn=self.row_by_row)
            self._histories.hear(action.ended, self.now)
        if self.now not in self._frames:
            self._actions, self._as_read = [], {}
        self._as_read, self._newly_read = self._as_read | self._newly_read, {}
        if self.now in self._framing.steps:
            self._actions += (one for one in actions if not _is_earlier(one.event, end.step))
            self._frames[self.now] = self._frame(self._framing.focus(self.now))
        near = self.now, self.outline.step_after(self.now)
        self.row_by_row = not self._framing.steps.isdisjoint(near)

    def to_json(self) -> Json:
        frames = list(self._frames.values())
        logs = {key: self._histories.of(*block) for key, block in drawn_blocks(frames).items()}
        return {"frames": frames, "histories": logs, "jobs": self._jobs.jobs}

    def _keep_as_read(self, read: Read) -> None:
        """Rings and states are read before they are written, so the step's end hides the read."""
        if read.blocks and not (self.pools[read.pool].groups[read.group].is_attention or read.unit):
            picture = PoolPicture(self.memories[read.pool], (), {})
            self._newly_read[read.pool, read.blocks[0]] = picture.page(read.blocks[0])

    def _frame(self, focus: Focus) -> Json:
        told = [action.event for action in self._actions]
        pictures = [PoolPicture(memory, told, self._as_read) for memory in self.memories.values()]
        requests, rows = self._requests(focus, pictures, told), _rows(told)
        sentences = list(self._sentences(focus, set(requests)))
        moving = [t for copy in self.transfers_in_flight() for t in touches(copy, self.pools)]
        pools = {}
        for picture in pictures:
            name, blocks = picture.pool.name, self._blocks(focus, picture, requests)
            pools[name] = picture.to_json(requests, blocks, moving)
            pools[name] |= {"in_use": self.in_use[name] + picture.finishing_blocks(), "free": None}
        self._add_free_queue(pools[self.own_pool], told)
        ends = [event for event in told if isinstance(event, EndStep)]
        nodes = {end.pool for end in ends}  # A node's further pools repeat its rows.
        in_batch, tokens = sum(pool in nodes for pool, _ in rows), sum(end.tokens for end in ends)
        return {
            "step": self.now,
            "rows": [
                row
                for (pool, request), row in rows.items()
                if request in requests and (pool in nodes or (self.own_pool, request) not in rows)
            ],
            "batch": {"rows": in_batch, "tokens": tokens},
            "waiting": [*map(name_of, islice(self._waiting, WAITING_NAMED))],
            "more_waiting": max(0, len(self._waiting) - WAITING_NAMED),
            "events": sentences[:EVENTS_TOLD],
            "more_events": len(sentences[EVENTS_TOLD:]),
            "pools": pools,
            "codecs": list(_codecs(self.pools[self.own_pool], told, self._framing.layers)),
        }

    def _requests(
        self, focus: Focus, pictures: list[PoolPicture], told: list[Event]
    ) -> list[Request]:
        """Return the requests that the frame draws."""
        present = [request for picture in pictures for request in picture.requests()]
        named = (one.request for one in told if isinstance(one, TableEdit | Copy | Access))
        present += [request for request in named if request and not request.is_dummy]
        if focus.requests is not None:
            present = [one for name in focus.requests for one in present if one.id == name]
            for picture in pictures:
                present += picture.users_of(focus.blocks_in(picture.pool))
            present = list(dict.fromkeys(present))[:REQUESTS_DRAWN]
        return sorted(dict.fromkeys(present), key=lambda request: request.index)

    def _blocks(self, focus: Focus, picture: PoolPicture, requests: list[Request]) -> list[int]:
        blocks = focus.blocks_in(picture.pool) + [NULL_BLOCK] * picture.null_block_is_touched()
        if focus.requests is not None:
            named = [request for request in requests if request.id in focus.requests]
            blocks += chain.from_iterable(map(picture.newest_blocks, named))
            blocks = list(dict.fromkeys(blocks))[:BLOCKS_DRAWN]
        return sorted(set(blocks))

    def _add_free_queue(self, drawn: Json, told: list[Event]) -> None:
        """Add the queue as it stands after the step, and say of each block whether it is in it."""
        for event in (one for one in told if one.pool == self.own_pool):
            if isinstance(event, events.FreeQueueEnds):
                known, length = event.head + event.tail, event.count
            elif isinstance(event, events.FreeQueue) and event.blocks is not None:
                known, length = event.blocks, len(event.blocks)
            else:
                continue
            tail = known[max(QUEUE_HEAD, len(known) - QUEUE_TAIL) :]
            drawn["free"] = {"head": known[:QUEUE_HEAD], "tail": tail, "length": length}
            adds_up = length + self.in_use[event.pool] == self.pools[event.pool].num_blocks - 1
            queued = set(known)
            for block in drawn["blocks"]:
                if block["id"] in queued or len(known) == length:
                    block["queued"] = block["id"] in queued
                elif adds_up:
                    block["queued"] = not block["holders"]

    def _sentences(self, focus: Focus, requests: set[Request]) -> Iterator[Json]:
        """What the scheduler did to requests comes first, and then what happened to memory."""
        for event, *_ in self._actions:
            if not isinstance(event, events.RequestEvent):
                continue
            if (focus.requests is None or event.request in requests) and (told := decision(event)):
                yield {**told._asdict(), "pool": event.pool}
        for action in self._actions:
            event, whose = action.event, {}
            if isinstance(event, Access | TableEdit | Copy) and event.request:
                if event.request not in requests and not event.request.is_dummy:
                    continue
                whose = {"request": name_of(event.request), "group": event.group}
            elif isinstance(event, events.Input):
                if event.request not in requests:
                    continue
                whose = {"request": name_of(event.request), "position": event.start}
            if sentence := narrate(action, self.pools):
                is_transfer = isinstance(event, Copy) and event.is_transfer
                node = self.own_pool if is_transfer else event.pool
                yield {**sentence._asdict(), "pool": node, **whose}


def drawn_blocks(frames: list[Json]) -> dict[str, tuple[str, int]]:
    """Return the pool and the number of each block in these frames, by the key of its history."""
    pools = (pair for frame in frames for pair in frame["pools"].items())
    drawn = {(name, block["id"]) for name, pool in pools for block in pool["blocks"]}
    return {f"{name}:{block}": (name, block) for name, block in sorted(drawn)}


def _is_earlier(event: Event, step: int) -> bool:
    """Say whether the engine only now tells of rows that ran before this step."""
    return isinstance(event, DecodeRun) and event.step + event.rows <= step


def _rows(told: list[Event]) -> dict[tuple[str, Request], Json]:
    """A request's first access says where its row lies, since an engine need not send Rows."""
    drafts = {(one.pool, one.request): one.drafts for one in told if isinstance(one, events.Row)}
    admissions = [one for one in told if isinstance(one, events.Admit) and not one.loading]
    admitted = {(one.pool, one.request) for one in admissions}
    rows: dict[tuple[str, Request], Json] = {}
    for access in _whole_rows(told):
        if (key := (access.pool, access.request)) not in rows:
            rows[key] = {
                "pool": access.pool,
                "request": name_of(access.request),
                "prompt": access.request.prompt_length,
                "start": access.start,
                "stop": access.stop,
                "rejected_from": min(access.rejected_from, access.stop),
                "drafts": drafts.get(key, max(0, access.stop - access.rejected_from)),
                "admitted": key in admitted,
            }
    return rows


def _whole_rows(told: list[Event]) -> Iterable[Access]:
    """Return a request's first access in each group. A row's several Writes become one."""
    firsts: dict[tuple[str, Request, int], Access] = {}
    for one in (one for one in told if isinstance(one, Access) and not one.request.is_dummy):
        first = firsts.setdefault(key := (one.pool, one.request, one.group), one)
        goes_on = type(one) is type(first) is Write and one.start == first.stop
        if goes_on and first.rejected_from >= first.stop:
            firsts[key] = replace(first, stop=one.stop, rejected_from=one.rejected_from)
    return firsts.values()


def _codecs(pool: Pool, told: list[Event], layers: Mapping[int, int]) -> Iterator[Json]:
    """Describe the caches that are nearest to the layer which `layers` gives for each group."""
    accesses = [one for one in told if isinstance(one, Access) and one.pool == pool.name]
    for index, layer in layers.items():
        own, caches = [one for one in accesses if one.group == index], pool.groups[index].caches
        written = next((one.codecs for one in own if isinstance(one, Write)), ())
        # Shared layers and prefills may each read in a way of their own.
        reads = (one.codecs for one in own if isinstance(one, Read))
        read = max(reads, key=written.__ne__, default=())
        if not (written and read):
            continue
        nearest = sorted(range(len(caches)), key=lambda place: abs(caches[place].layer - layer))
        for place in sorted(nearest[:CACHES_DRAWN]):
            cache, codec = caches[place], written[place]
            limits = [FORMATS[codec.dtype].largest * scale for scale in codec.scales]
            yield {
                "group": index,
                "name": cache.name,
                "asked": _codec(cache.asked),
                "written": _codec(codec),
                "read": _codec(read[place]),
                "ranges": cache.ranges,
                "limits": [limit if isfinite(limit) else 0 for limit in limits],
            }


def _codec(codec: Codec) -> Json:
    """Scales are given as text, because one may be NaN, which JSON lacks."""
    scales = [f"{scale:.3g}" for scale in codec.scales] if FORMATS[codec.dtype].quantised else None
    return {"dtype": codec.dtype, "source": codec.source, "scales": scales}
