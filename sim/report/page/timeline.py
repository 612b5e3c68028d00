"""A run's course over time, in a bounded number of buckets."""

from dataclasses import asdict, dataclass, field

from sim.engines.step import Step
from sim.report.page.takes import Json
from sim.trace.request import Request

MAX_BUCKETS = 480


@dataclass(slots=True)
class _Bucket:
    in_use: list[int] = field(default_factory=list)
    """Blocks of each group of the device, in the bucket's fullest step."""
    preemptions: int = 0
    prompt_tokens: int = 0
    hit_tokens: int = 0
    zeroed: int = 0

    def add(self, other: "_Bucket") -> None:
        self.in_use = max(self.in_use, other.in_use, key=sum)
        self.preemptions += other.preemptions
        self.prompt_tokens += other.prompt_tokens
        self.hit_tokens += other.hit_tokens
        self.zeroed += other.zeroed


class Timeline:
    def __init__(self) -> None:
        self._width = 1
        self._buckets: dict[int, _Bucket] = {}
        self._resuming: set[Request] = set()

    def count(self, step: Step, in_use: list[int]) -> None:
        while step.index >= self._width * MAX_BUCKETS:
            self._widen()
        now = _Bucket(in_use, preemptions=len(step.preempted), zeroed=len(step.zero))
        self._resuming.update(step.preempted)
        self._resuming.difference_update(step.aborted)
        admitted = [(row.request, row.computed) for row in step.rows if row.admitted]
        if step.traffic:
            self._resuming.update(step.traffic.failed)
            admitted += [(one.request, one.hit) for one in step.traffic.reserved]
        for request, hit in admitted:
            if request in self._resuming:
                self._resuming.remove(request)
            else:
                now.prompt_tokens += request.prompt_length
                now.hit_tokens += hit
        self._merge(step.index // self._width, now)

    def to_json(self) -> Json:
        buckets = [
            {"step": place * self._width, **asdict(bucket)}
            for place, bucket in sorted(self._buckets.items())
        ]
        return {"width": self._width, "buckets": buckets}

    def _widen(self) -> None:
        narrow, self._buckets = self._buckets, {}
        self._width *= 2
        for place, bucket in narrow.items():
            self._merge(place // 2, bucket)

    def _merge(self, place: int, bucket: _Bucket) -> None:
        if (there := self._buckets.setdefault(place, bucket)) is not bucket:
            there.add(bucket)
