"""The running list. It lets a sequence doze through rows in which nothing happens to it."""

from operator import attrgetter

from sim.engines.builtin.sequence import Sequence

_rank = attrgetter("rank")


class RunningList:
    """A dozing sequence decodes one token in every step, and is brought up to date on waking.

    So the scheduler's work follows events, such as a block boundary, and not rows.
    """

    def __init__(self) -> None:
        self.all: dict[Sequence, None] = {}
        """In admission order."""
        self.dozing: dict[Sequence, int] = {}
        """The step of each one's first unseen row."""
        self._awake: set[Sequence] = set()
        self._alarms: dict[int, list[Sequence]] = {}
        self._admissions = 0

    def append(self, sequence: Sequence) -> None:
        self._admissions += 1
        sequence.rank = self._admissions
        self.all[sequence] = None
        self._awake.add(sequence)

    def remove(self, sequence: Sequence, now: int) -> None:
        if sequence in self.dozing:
            self._wake_early(sequence, now)
        del self.all[sequence]
        self._awake.remove(sequence)

    def doze(self, sequence: Sequence, since: int, until: int) -> None:
        self._awake.remove(sequence)
        self.dozing[sequence], sequence.alarm = since, until
        self._alarms.setdefault(until, []).append(sequence)

    def due(self, now: int) -> list[Sequence]:
        """The sequences that need a decision in this step, in admission order."""
        for sequence in self._alarms.pop(now, ()):
            self._wake(sequence, now)
        return sorted(self._awake, key=_rank) if len(self._awake) > 1 else [*self._awake]

    def wake_behind(self, leader: Sequence, now: int) -> list[Sequence]:
        """Wake all that were admitted after `leader`, and return them in that order."""
        behind = []
        for sequence in reversed(self.all):
            if sequence is leader:
                break
            if sequence in self.dozing:
                self._wake_early(sequence, now)
            behind.append(sequence)
        return behind[::-1]

    def _wake_early(self, sequence: Sequence, now: int) -> None:
        until, sequence.alarm = sequence.alarm, -1
        self._alarms[until].remove(sequence)
        if not self._alarms[until]:
            del self._alarms[until]
        self._wake(sequence, now)

    def _wake(self, sequence: Sequence, now: int) -> None:
        rows = now - self.dozing.pop(sequence)
        sequence.computed += rows
        sequence.known += rows
        self._awake.add(sequence)
