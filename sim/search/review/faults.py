"""Keep the failing cases of a review, one for each symptom, until each has been sorted."""

from collections import Counter
from itertools import chain

from sim.search.review.sorting import Fault, Standing

MOST_SORTINGS = 3
"""A symptom that has turned out so often to be an old fault is taken for one from then on."""


class Faults:
    def __init__(self) -> None:
        self.sorted: list[Fault] = []
        self.waiting: list[Fault] = []
        self.in_work: list[Fault] = []
        self._turned_out_old: Counter[object] = Counter()

    def of(self, standing: Standing) -> list[Fault]:
        return [fault for fault in self.sorted if fault.standing == standing]

    def offer(self, fault: Fault) -> None:
        if not self._is_counted(fault):
            self.waiting.append(fault)

    def take(self, standing: Standing) -> Fault | None:
        """Hand out a small case, of a symptom that is not yet known if there is one."""
        known = {one.symptom for one in self.of(standing)}
        busy = {one.symptom for one in self.in_work if one.standing == standing}
        due = [one for one in self.waiting if one.standing == standing and one.symptom not in busy]
        if not due:
            return None
        fault = min(due, key=lambda one: (one.symptom in known, not one.other.is_clean, _size(one)))
        self.waiting.remove(fault)
        self.in_work.append(fault)
        return fault

    def settle(self, taken: Fault, fault: Fault) -> None:
        """`fault` is what has become of `taken`."""
        self.in_work.remove(taken)
        if fault.standing != taken.standing and taken.other.is_clean:
            self._turned_out_old[taken.standing, taken.symptom] += 1
        if not self._is_counted(fault):
            for old in [one for one in self.of(fault.standing) if fault.explains(one)]:
                self.sorted.remove(old)
                _count_under(fault, old)
            self.sorted.append(fault)
        self.waiting = [one for one in self.waiting if not self._is_counted(one)]

    def close(self) -> list[Fault]:
        """Count what was never sorted under its like. Return what may be new, and has no like."""
        left, self.waiting, self.in_work = [*self.in_work, *self.waiting], [], []
        unsorted = []
        for fault in sorted(left, key=lambda one: (one.standing != Standing.EXISTING, _size(one))):
            is_new = fault.standing == Standing.NEW and not fault.other.finding
            like = self.of(fault.standing) + ([] if is_new else self.of(Standing.EXISTING))
            same = (one for one in like if one.symptom == fault.symptom)
            if leader := next(chain(same, self.of(Standing.NEW) if is_new else ()), None):
                _count_under(leader, fault)
            elif is_new:
                unsorted.append(fault)
            else:
                fault.standing = Standing.EXISTING if fault.other.finding else fault.standing
                self.sorted.append(fault)
        return unsorted

    def _is_counted(self, fault: Fault) -> bool:
        """A case that one side alone fails is never put down to an old fault without a trial."""
        like = self.of(fault.standing)
        if self._turned_out_old[fault.standing, fault.symptom] >= MOST_SORTINGS:
            like += self.of(Standing.EXISTING)
        if leader := next((one for one in like if one.explains(fault)), None):
            _count_under(leader, fault)
        return leader is not None


def _size(fault: Fault) -> tuple[int, int]:
    return len(fault.features), len(fault.case["requests"])


def _count_under(leader: Fault, fault: Fault) -> None:
    leader.cases += fault.cases
    leader.first_seconds = min(leader.first_seconds, fault.first_seconds)
