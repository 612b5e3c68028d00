"""The work on each channel, from when it is issued until the scheduler has heard it end."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from sim.report.page.takes import Json, name_of
from sim.report.page.touches import moved, touches
from sim.search.runner import PoolView
from sim.trace.ops import COMPUTE, HOST, SCHEDULER, Access, Copy, Mark, Op, Transfer, Zero

BLOCKS_NOTED = 64


def lane_of(op: Op) -> str:
    """Each load over the network has a channel of its own, such as "network 7"."""
    return op.channel.split()[0]


def transfer_verb(op: Transfer) -> str:
    return "store" if op.destination_pool == HOST else "load"


class Lanes:
    """A step's rows are one job, and so are a request's transfers of all its groups."""

    def __init__(self, pools: Mapping[str, PoolView]) -> None:
        self._pools = pools
        self.jobs: list[Json] = []
        self._unheard: dict[str, list[Json]] = defaultdict(list)
        """On each node's compute channel."""
        self._marks: dict[Op, tuple[str, list[Json]]] = {}
        self._transfers: dict[Op, Json] = {}

    def note(self, pool: str, op: Op, step: int, filming: bool) -> None:
        if op.channel == SCHEDULER:
            self._hear(op, step)
        elif not filming:
            return
        elif isinstance(op, Mark):
            self._marks[op] = pool, list(self._unheard[pool])
        elif isinstance(op, Transfer):
            self._note_transfer(op, step)
        elif isinstance(op, Zero | Copy | Access):
            verb = "rows" if isinstance(op, Access) else "zero" if isinstance(op, Zero) else "copy"
            job = self._job({"pool": pool, "lane": COMPUTE, "verb": verb, "step": step})
            if not any(job is other for other in self._unheard[pool][-1:]):
                self._unheard[pool].append(job)
            self._add_blocks(job, pool, self._blocks(pool, op))

    def _note_transfer(self, op: Transfer, step: int) -> None:
        about = {"lane": lane_of(op), "verb": transfer_verb(op), "request": name_of(op.request)}
        job = self._transfers[op] = self._job(about | {"step": step})
        job |= {"due": op.last_step - op.step + step, "failed": op.failed}
        for awaited in op.waits_for:
            _, queued = self._marks.get(awaited, ("", []))
            job["after"] = queued[-1]["id"] if queued else None
        for pool in (op.source_pool, op.destination_pool):
            blocks = (touch.block for touch in moved(op, pool, self._pools[pool].groups))
            self._add_blocks(job, pool, blocks)

    def _hear(self, op: Op, step: int) -> None:
        for awaited in op.waits_for:
            pool, queued = self._marks.pop(awaited, ("", []))
            for job in [self._transfers.pop(awaited)] if awaited in self._transfers else queued:
                job.setdefault("heard", step)
            self._unheard[pool] = [job for job in self._unheard[pool] if "heard" not in job]

    def _job(self, about: Json) -> Json:
        if not (self.jobs and about.items() <= self.jobs[-1].items()):
            self.jobs.append({"id": len(self.jobs), **about, "blocks": {}})
        return self.jobs[-1]

    def _blocks(self, pool: str, op: Zero | Copy | Access) -> Iterator[int]:
        if isinstance(op, Access):
            return (touch.block for touch in touches(op, self._pools[pool].groups[op.group]))
        return iter(op.blocks if isinstance(op, Zero) else (op.source, op.destination))

    def _add_blocks(self, job: Json, pool: str, blocks: Iterator[int]) -> None:
        known = job["blocks"].get(pool, [])
        job["blocks"][pool] = list(dict.fromkeys([*known, *blocks]))[:BLOCKS_NOTED]
