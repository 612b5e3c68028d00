"""The charts show a run's course over time, which is kept in a bounded number of buckets."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from sim.report.page.words import Json
from sim.trace.events import Admit, Event, Finish, Pool, Preempt, Zero
from sim.trace.request import Request

MAX_BUCKETS = 480
_SUMS = ("preemptions", "prompt_tokens", "hit_tokens", "zeroed")


@dataclass(slots=True)
class _Bucket:
    in_use: list[int] = field(default_factory=list)
    """It counts each group's blocks in the bucket's fullest step."""
    sums: Counter[str] = field(default_factory=Counter)

    def add(self, in_use: list[int], sums: Counter[str]) -> None:
        if not self.in_use or sum(in_use) > sum(self.in_use):
            self.in_use = in_use.copy()
        if sums:
            self.sums.update(sums)


class Timeline:
    """It is given the events of the server's own pool."""

    def __init__(self) -> None:
        self._width = 1
        self._buckets: dict[int, _Bucket] = defaultdict(_Bucket)
        self._in_step: Counter[str] = Counter()
        self._resuming: set[Request] = set()

    def count(self, event: Event, pool: Pool) -> None:
        if isinstance(event, Zero) and len(event.blocks) < pool.num_blocks:
            self._in_step["zeroed"] += len(event.blocks)  # Start-up may clear the whole pool.
        elif isinstance(event, Preempt):
            self._in_step["preemptions"] += not event.load_failed
            self._resuming.add(event.request)
        elif isinstance(event, Admit) and event.request not in self._resuming:
            self._in_step.update(prompt_tokens=event.request.prompt_length, hit_tokens=event.hit)
        elif isinstance(event, Finish):
            self._resuming.discard(event.request)

    def end_step(self, step: int, in_use: list[int]) -> None:
        while step >= self._width * MAX_BUCKETS:
            self._widen()
        self._buckets[step // self._width].add(in_use, self._in_step)
        self._in_step.clear()

    def to_json(self) -> Json:
        buckets = [
            {"step": place * self._width, "in_use": bucket.in_use}
            | {name: bucket.sums[name] for name in _SUMS}
            for place, bucket in sorted(self._buckets.items())
        ]
        return {"width": self._width, "buckets": buckets}

    def _widen(self) -> None:
        narrow, self._buckets = self._buckets, defaultdict(_Bucket)
        self._width *= 2
        for place, bucket in narrow.items():
            self._buckets[place // 2].add(bucket.in_use, bucket.sums)
