"""This is the cross-check as a run sees it. Importing it imports torch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from sim.findings import FindingKind
from sim.replay.device import Target
from sim.replay.gaps import left_unchecked
from sim.replay.merging import merged
from sim.replay.pending import Meeting
from sim.replay.recorder import Prediction, Recorder
from sim.replay.verdict import judge
from sim.result import Result
from sim.trace.decode_run import expand
from sim.trace.events import DecodeRun, Event, Start


class Fault(Protocol):
    """The cross-check needs this much of a fault that the sanitizer found in an event.

    A `miscoding` names the faulty `cache` of the group. A `race` names the `earlier` event, which
    meets this one in `block` of `pool`. A fault `is_new` if it became a finding.
    """

    @property
    def kind(self) -> FindingKind: ...
    @property
    def event(self) -> Event: ...
    @property
    def is_new(self) -> bool: ...
    @property
    def miscoding(self) -> Any: ...
    @property
    def race(self) -> Any: ...
    @property
    def pool(self) -> str | None: ...
    @property
    def block(self) -> int | None: ...


class KernelCheck:
    def __init__(self, start: Start, target: Target, seed: int) -> None:
        self._recorder = Recorder(start, target, seed)
        self._is_concurrent = start.concurrent

    def observe(self, event: Event, faults: Sequence[Fault]) -> None:
        """Take the next event, with the faults that the sanitizer found in it."""
        recorder = self._recorder
        if not isinstance(event, DecodeRun):
            recorder.record(event, _prediction(faults))
        elif faults or self._is_concurrent:
            faults_of = defaultdict(list)
            for fault in faults:
                faults_of[fault.event].append(fault)
            for part in expand(event, recorder.pools[event.pool]):
                recorder.record(part, _prediction(faults_of[part] if faults else ()))
        else:
            for access in merged(event, recorder.journal):
                recorder.record(access, Prediction())

    def conclude(self, result: Result, progress: Callable[[str, int, int], None] | None) -> Result:
        """Return the result with the kernels' verdict, and with what they could not look at."""
        check = judge(self._recorder, result.findings, progress)
        unchecked = left_unchecked(check, result.findings, self._recorder.gaps)
        return replace(result, cross_check=check).with_unchecked(*unchecked)


def _prediction(faults: Sequence[Fault]) -> Prediction:
    """An event has at most one race, and one fault of another kind."""
    predicted = Prediction()
    for fault in faults:
        if fault.race:
            place = fault.pool or fault.event.pool, fault.block or 0
            predicted = predicted._replace(race=Meeting(fault.race.earlier, fault.event, *place))
        else:
            cache = fault.miscoding.cache if fault.miscoding else None
            predicted = Prediction(fault.kind, fault.is_new, cache, predicted.race)
    return predicted
