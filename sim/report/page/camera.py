"""A replay of a run that keeps a frame for each framed step."""

from collections.abc import Iterator, Mapping
from itertools import islice

from sim.engines.step import Step
from sim.report.page.codecs import codec_rows
from sim.report.page.framing import Framing
from sim.report.page.histories import Histories
from sim.report.page.lanes import Lanes
from sim.report.page.memory import Memory
from sim.report.page.narration import decisions, narrate
from sim.report.page.survey import Survey
from sim.report.page.takes import Cut, Json, name_of
from sim.search.runner import PoolView
from sim.trace.ops import DEVICE, Access, Op, TableEdit, Transfer
from sim.trace.request import Request

CAST_DRAWN = 4
BLOCKS_DRAWN = 20
EVENTS_TOLD = 40
WAITING_NAMED = 8


class Camera:
    """One frame holds all pools' steps of one index. A node that counts slower joins the latest."""

    def __init__(self, survey: Survey, framing: Framing, layers: Mapping[int, int]) -> None:
        """`layers` names the groups whose codecs are drawn, and the layer that matters in each."""
        self._survey = survey
        self._framing = framing
        self._focus = framing.overall
        self._layers = layers
        self._last = max((step for step in framing.steps if step <= survey.last), default=-1)
        self._now = -1
        self._steps_seen = 0
        self._steps: list[Step] = []
        self._ops: list[tuple[str, Op]] = []
        self._new_ops: list[tuple[str, Op]] = []
        self._waiting: dict[Request, None] = {}
        self._moving: dict[Transfer, None] = {}
        self._lanes: Lanes | None = None
        self.lockstep = True
        """Once the run has started, only while the next step may be a framed one."""
        self.frames: dict[int, Json] = {}

    def start(self, pools: Mapping[str, PoolView]) -> None:
        self._pools = pools
        self._memories = {name: Memory(name, pool) for name, pool in pools.items()}
        self._histories = Histories(pools, self._framing.overall)
        self._lanes = Lanes(pools) if len(pools) > 1 else None
        self.lockstep = self._survey.first in self._framing.steps

    def op(self, pool: str, op: Op) -> None:
        self._memories[pool].follow(op, self.lockstep)
        self._histories.note(pool, op, with_reads=self.lockstep)
        if self._lanes:
            self._lanes.note(pool, op, max(self._now, op.step), self.lockstep)
        if self.lockstep:
            self._new_ops.append((pool, op))

    def step(self, step: Step) -> None:
        self._now = max(self._now, step.index)
        self._follow_scheduler(step)
        if self._now in self._framing.steps:
            self._shoot(step)
        self._new_ops = []
        self._steps_seen += 1
        if self._steps_seen == self._survey.steps or self._now > self._last:
            raise Cut
        near = self._now, self._survey.step_after(self._now)
        self.lockstep = not self._framing.steps.isdisjoint(near)

    def histories(self) -> dict[str, Json]:
        drawn = {
            (name, block["id"])
            for frame in self.frames.values()
            for name, pool in frame["pools"].items()
            for block in pool["blocks"]
        }
        return {f"{pool}:{block}": self._histories.of(pool, block) for pool, block in sorted(drawn)}

    def jobs(self) -> list[Json]:
        return self._lanes.jobs if self._lanes else []

    def _follow_scheduler(self, step: Step) -> None:
        if step.pool != DEVICE:
            return
        self._waiting |= dict.fromkeys([*step.preempted, *step.arrived])
        gone = [row.request for row in step.rows if row.admitted]
        gone += [*step.aborted, *step.finished, *(step.stalled or ())[:1]]
        if traffic := step.traffic:
            self._waiting |= dict.fromkeys(traffic.failed)
            gone += traffic.loaded
            self._moving |= dict.fromkeys(traffic.issued)
            for transfer in traffic.landed:
                self._moving.pop(transfer, None)
        for request in gone:
            self._waiting.pop(request, None)

    def _shoot(self, step: Step) -> None:
        if self._now not in self.frames:
            self._steps, self._ops = [], []
        self._steps.append(step)
        # The first of them may be rows that the worker held back from earlier steps.
        self._ops += [
            (pool, op)
            for pool, op in self._new_ops
            if not isinstance(op, Access) or op.last_step >= step.index
        ]
        for name, memory in self._memories.items():
            memory.hold([op for pool, op in self._ops if pool == name])
        self._memories[step.pool].free_queue = step.free_queue
        self._focus = self._framing.focus(self._now)
        cast = self._cast()
        events = list(self._events({request.id for request in cast}))
        rows = list(self._rows())
        self.frames[self._now] = {
            "step": self._now,
            "rows": [row for request, row in rows if request in cast],
            "batch": {"rows": len(rows), "tokens": sum(one.tokens for one in self._steps)},
            "waiting": [*map(name_of, islice(self._waiting, WAITING_NAMED))],
            "more_waiting": max(0, len(self._waiting) - WAITING_NAMED),
            "events": events[:EVENTS_TOLD],
            "more_events": len(events[EVENTS_TOLD:]),
            "pools": {
                name: memory.to_json(cast, self._blocks(name, cast), list(self._moving))
                for name, memory in self._memories.items()
            },
            "codecs": codec_rows(self._memories[DEVICE], self._layers),
        }
        for memory in self._memories.values():
            memory.hold([])

    def _cast(self) -> list[Request]:
        """The requests that this frame draws."""
        present = [key[0] for memory in self._memories.values() for key in memory.tables]
        present += [op.request for _, op in self._ops if isinstance(op, TableEdit | Transfer)]
        if (named := self._focus.cast) is not None:
            present = [request for name in named for request in present if request.id == name]
            for name, memory in self._memories.items():
                present += memory.users_of(self._in_focus(name))
            present = list(dict.fromkeys(present))[:CAST_DRAWN]
        return sorted(dict.fromkeys(present), key=lambda request: request.index)

    def _in_focus(self, pool: str) -> list[int]:
        size = self._pools[pool].num_blocks
        return [block for name, block in self._focus.blocks if name == pool and block < size]

    def _blocks(self, pool: str, cast: list[Request]) -> list[int]:
        memory, blocks, named = self._memories[pool], self._in_focus(pool), self._focus.cast
        blocks += [0] * memory.null_block_is_touched()
        if named is not None:
            leads = [request for request in cast if request.id in named]
            blocks += [block for request in leads for block in memory.newest_blocks(request)]
            blocks = list(dict.fromkeys(blocks))[:BLOCKS_DRAWN]
        return sorted(set(blocks))

    def _rows(self) -> Iterator[tuple[Request, Json]]:
        """The worker's Ops say where a row really lies, and include the implicit rows."""
        explicit = {(step.pool, row.request): row for step in self._steps for row in step.rows}
        seen: set[tuple[str, Request]] = set()
        for pool, op in self._ops:
            if not isinstance(op, Access) or op.request.index < 0 or (pool, op.request) in seen:
                continue
            seen.add((pool, op.request))
            row = explicit.get((pool, op.request))
            about = {"request": name_of(op.request), "prompt": op.request.prompt_length}
            span = {"start": op.start, "stop": op.stop, "rejected_from": op.rejected_from}
            kind = {"drafts": row.drafts if row else 0, "admitted": bool(row and row.admitted)}
            yield op.request, {"pool": pool, **about, **span, **kind}

    def _events(self, cast: set[str]) -> Iterator[Json]:
        everyone = self._focus.cast is None
        for step in self._steps:
            for who, (verb, text) in decisions(step):
                if everyone or who in cast:
                    yield {"verb": verb, "text": text, "pool": step.pool}
        for pool, op in self._ops:
            whose: Json = {}
            if isinstance(op, Access | TableEdit | Transfer):
                if op.request.id not in cast and op.request.index >= 0:
                    continue
                whose = {"request": name_of(op.request), "group": op.group}
            if sentence := narrate(op, pool, self._pools):
                node = DEVICE if isinstance(op, Transfer) else pool
                yield {"verb": sentence[0], "text": sentence[1], "pool": node, **whose}
