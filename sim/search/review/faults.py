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
        if fault.standing != taken.standing:
            self._turned_out_old[_looks(taken)] += 1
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
            if fault.standing != Standing.EXISTING and fault.other.finding:
                fault.take_for_old()
            is_new = fault.standing == Standing.NEW
            like = self.of(fault.standing) + ([] if is_new else self.of(Standing.EXISTING))
            same = (one for one in like if one.symptom == fault.symptom)
            if leader := next(chain(same, self.of(Standing.NEW) if is_new else ()), None):
                _count_under(leader, fault)
            elif is_new:
                unsorted.append(fault)
            else:
                self.sorted.append(fault)
        self._join_the_half_shrunk()
        return unsorted

    def _join_the_half_shrunk(self) -> None:
        """Their features may be needless, so only their symptoms tell them apart."""
        leaders: dict[object, Fault] = {}
        for fault in sorted((one for one in self.sorted if not one.is_minimal), key=_size):
            if (leader := leaders.setdefault((fault.standing, fault.symptom), fault)) is not fault:
                self.sorted.remove(fault)
                _count_under(leader, fault)

    def _is_counted(self, fault: Fault) -> bool:
        """A case that one side alone fails is never put down to an old fault without a trial."""
        like = self.of(fault.standing)
        if self._turned_out_old[_looks(fault)] >= MOST_SORTINGS:
            like += self.of(Standing.EXISTING)
            if fault.other.finding:
                fault.take_for_old()
        if leader := next((one for one in like if one.explains(fault)), None):
            _count_under(leader, fault)
        return leader is not None


def _looks(fault: Fault) -> object:
    return fault.standing, fault.symptom, fault.other.finding and fault.other.finding.kind


def _size(fault: Fault) -> tuple[int, int]:
    return len(fault.features), len(fault.case["requests"])


def _count_under(leader: Fault, fault: Fault) -> None:
    leader.cases += fault.cases
    leader.first_seconds = min(leader.first_seconds, fault.first_seconds)
