"""Share a review's time between searching, sorting what is found, and telling causes apart."""

import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from random import Random

from sim.findings import FindingKind
from sim.search.review import causes
from sim.search.review.corpus import Corpus
from sim.search.review.diff import Block, Diff
from sim.search.review.exploring import Exploration, Generate, Pair, explore, replay
from sim.search.review.faults import Faults
from sim.search.review.pool import Pool
from sim.search.review.sides import BASE, CHANGE, Sides
from sim.search.review.sorting import Fault, Sorting, Standing, sort
from sim.search.review.steering import Steering
from sim.search.space import Space
from sim.status import Unchecked

SORTING_SECONDS = {Standing.NEW: 45.0, Standing.FIXED: 25.0, Standing.EXISTING: 6.0}
SHARES = {Standing.NEW: 0.5, Standing.FIXED: 0.4, Standing.EXISTING: 0.12}
"""Sorting gets at most this share of the workers' time, but the first new fault never waits."""
SHARE_BEFORE_OLD_FAULTS = 0.6
"""They are shrunk late, when the search has smaller cases of them to begin with."""
SHARE_FOR_THE_CORPUS = 0.3
REPLAYED_AT_ONCE, PARENTS_AT_ONCE = 4, 3
GRACE_SECONDS = 10
"""A new fault that is found at the last moment is still sorted, for up to this long."""
START_SECONDS = 15
STUCK_SECONDS = 60


@dataclass
class Tally:
    cases: int = 0
    """It counts the cases that ran on both sides."""
    differing: int = 0
    """In so many of them, the two sides did not do the same."""
    skipped: Counter[str] = field(default_factory=Counter)
    refused: tuple[Counter[str], Counter[str]] = field(
        default_factory=lambda: (Counter(), Counter())
    )
    """For each side, it counts its reasons to refuse a case that the other side ran."""
    reached: set[Block] = field(default_factory=set)
    unchecked: dict[str, Unchecked] = field(default_factory=dict)
    """Of each kind of gap, it keeps the first."""


@dataclass
class Campaign:
    sides: Sides
    diff: Diff
    generate: Generate
    space: Space
    corpus: Corpus
    seed: int
    since: float
    """The times of findings are counted from this one."""
    max_failures: int | None = None
    counts_stalls: bool = True
    """A deployment's real pool is far larger than those that are drawn for it."""

    def __post_init__(self) -> None:
        self.tally, self.faults = Tally(), Faults()
        self._rng, self._files = Random(self.seed), set(self.diff.files)
        self._steering = Steering(self.diff, self._rng)
        self._targets, self._nearby = frozenset(self.diff.blocks), frozenset(self.diff.nearby)
        self._kept = self.corpus.to_replay(self._files)
        self._spent: Counter[Standing] = Counter()
        self._started = self._until = time.time()
        self._cures: dict[Fault, set[int]] = {}

    def run(self, pool: Pool, until: float, progress: Callable[[], None]) -> None:
        self._started, self._until = time.time(), until
        while not self._has_enough():
            while pool.has_room and self._start_a_job(pool):
                pass
            if not pool or time.time() > until + self._grace_seconds():
                break
            pool.collect()
            progress()
        if pool.longest_wait > STUCK_SECONDS:
            what = f"a case that had not ended after {pool.longest_wait:.0f} seconds"
            self.tally.unchecked["stuck"] = Unchecked(what, "look for a deadlock in the change")
        if len(pieces := self._pieces()) > 1 and not self._has_enough():
            self._take_back(pool, pieces)

    def close(self) -> tuple[dict[Standing, list[Fault]], list[Fault]]:
        """Return one fault for each cause, and the cases that may be new and were never sorted."""
        unsorted, found = self.faults.close(), {}
        for standing in Standing:
            found[standing] = faults = sorted(
                self.faults.of(standing), key=lambda one: one.first_seconds
            )
            if (
                standing != Standing.EXISTING
                and (pieces := causes.pieces_of(self.diff, faults)) is not None
            ):
                found[standing] = causes.merged(faults, self._causes(faults, pieces))
        return found, unsorted

    def count(self, pairs: list[Pair]) -> None:
        tally = self.tally
        for pair in pairs:
            old, new = pair.outcomes
            tally.reached |= (reached := pair.reached(self._files))
            if old.ran and new.ran:
                tally.cases += 1
                tally.differing += bool(pair.differences)
                self._steering.offer(pair, reached)
                self.corpus.offer(pair)
            else:
                side = BASE if new.ran else CHANGE
                tally.skipped[pair.outcomes[side].message] += 1
                if pair.outcomes[side].is_refused and pair.outcomes[1 - side].ran:
                    tally.refused[side][pair.outcomes[side].message] += 1
            if old.ran and new.unseen:
                what = f"cases that run on the base and not on the change: {new.unseen.what}"
                tally.unchecked.setdefault("undriven", Unchecked(what, new.unseen.advice))
            if not (fault := Fault.of(pair, self._files)):
                continue
            if self.counts_stalls or not pair.choices or fault.finding.kind != FindingKind.STALL:
                fault.first_seconds = time.time() - self.since
                self.faults.offer(fault)

    def _grace_seconds(self) -> float:
        """The verdict hangs on the first new fault, so even a busy machine waits for it."""
        if not any(one.standing == Standing.NEW for one in self.faults.in_work):
            return 2
        return GRACE_SECONDS if self.faults.of(Standing.NEW) else STUCK_SECONDS

    def _has_enough(self) -> bool:
        return len(self.faults.of(Standing.NEW)) >= (self.max_failures or float("inf"))

    def _pieces(self) -> list[causes.Piece]:
        """Return the pieces of the diff among which the new faults' causes must be told apart."""
        new = self.faults.of(Standing.NEW)
        return (causes.pieces_of(self.diff, new) or []) if len(new) > 1 else []

    def _start_a_job(self, pool: Pool) -> bool:
        now, pieces = time.time(), len(self._pieces())
        until = self._until - (pieces > 1) * START_SECONDS * ceil(pieces / pool.size)
        for standing in Standing:
            is_first = standing == Standing.NEW and not self.faults.of(standing)
            seconds = min(SORTING_SECONDS[standing], until + is_first * GRACE_SECONDS / 2 - now)
            allowed = SHARES[standing] * pool.size * (now - self._started)
            if standing == Standing.EXISTING and self._is_before(SHARE_BEFORE_OLD_FAULTS, until):
                continue
            is_due = is_first or (seconds > 2 and self._spent[standing] <= allowed)
            if is_due and now < until + STUCK_SECONDS and (fault := self.faults.take(standing)):
                self._spent[standing] += ceil(max(seconds, 0))
                job = Sorting(self.sides, self.space, fault, self._files, now + seconds)
                pool.start(sort, job, partial(self._settle, fault, job.until))
                return True
        if now > until - 1:
            return False
        if self._kept and self._is_before(SHARE_FOR_THE_CORPUS, until):
            cases, self._kept = self._kept[:REPLAYED_AT_ONCE], self._kept[REPLAYED_AT_ONCE:]
            pool.start(replay, (self.sides, cases, until), self.count)
        else:
            parents = [self._steering.parent() for _ in range(PARENTS_AT_ONCE)]
            about = self._rng.getrandbits(64), parents, self._targets, self._nearby, until
            pool.start(
                explore, Exploration(self.sides, self.generate, self.space, *about), self.count
            )
        return True

    def _is_before(self, share: float, until: float) -> bool:
        return time.time() < self._started + share * (until - self._started)

    def _settle(self, taken: Fault, planned_end: float, fault: Fault) -> None:
        self._spent[taken.standing] += round(time.time() - planned_end)
        self.faults.settle(taken, fault)

    def _take_back(self, pool: Pool, pieces: list[causes.Piece]) -> None:
        new, answers = self.faults.of(Standing.NEW), dict[int, list[bool]]()
        for number, piece in enumerate(pieces):
            job = self.sides, piece, [fault.case for fault in new]
            pool.start(causes.cured_without, job, partial(answers.__setitem__, number))
        while len(answers) < len(pieces) and time.time() < self._until + GRACE_SECONDS:
            pool.collect()
        if len(answers) == len(pieces):
            for place, fault in enumerate(new):
                self._cures[fault] = {number for number, cured in answers.items() if cured[place]}

    def _causes(
        self, faults: list[Fault], pieces: list[causes.Piece]
    ) -> dict[Fault, frozenset[Hashable]]:
        """A cause is a piece without which a case runs clean, or else one that it reaches."""
        if all(fault in self._cures for fault in faults):
            return {fault: frozenset(self._cures[fault]) for fault in faults}
        return {
            fault: frozenset(
                number
                for number, piece in enumerate(pieces)
                if any(hunk.is_reached(fault.reached) for hunk in piece)
            )
            for fault in faults
        }
