"""A worker runs one batch of the fuzzer's cases: new ones, and mutants of those in the corpus."""

import time
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import combinations
from operator import itemgetter
from random import Random
from typing import NamedTuple

from sim.config.load import parse
from sim.config.rules import BadValue
from sim.engines.real.coverage import Coverage
from sim.engines.real.process import EngineProcess
from sim.findings import FindingKind
from sim.result import Result
from sim.search.causes import Cause, cause_of
from sim.search.choices import Choices, ChoiceSequence, engine_of, mutated
from sim.search.generate import with_pool
from sim.search.room import needs_of
from sim.search.runner import REAL_ENGINES, engine_named, real_engine
from sim.search.space import Document, Space
from sim.search.trial import Symptom, attempt
from sim.status import Unchecked
from sim.trace.tokens import stable_hash

Combination = frozenset[str]
"""These are the dangerous paths that one case reached."""

PARENTS = 12
CASES_ON_ONE_ENGINE = 8
NO_ROOM = "the pool or the batch, as set, is too small for one of the requests"


class Batch(NamedTuple):
    space: Space
    seed: int
    number: int
    size: int
    parents: tuple[ChoiceSequence, ...]
    """About half of the cases are mutants of these."""
    until: float
    """The batch ends at this time on the wall clock, which machines share."""


@dataclass
class BatchResult:
    cases: int = 0
    """It counts the cases that started."""
    paths: Counter[str] = field(default_factory=Counter)
    """It counts the cases that reached each dangerous path, with 0 for one that none reached."""
    combinations: dict[Combination, ChoiceSequence] = field(default_factory=dict)
    failures: dict[Cause, dict[int, Document]] = field(default_factory=dict)
    """It has each failing case under its number among those that started, from 1."""
    skipped: Counter[str] = field(default_factory=Counter)
    """It counts the cases that did not start, by what the user is told of them."""
    undriven: Unchecked | None = None
    """It tells of the first case that the engine could not be driven through."""
    coverage: Coverage = field(default_factory=Coverage)

    @property
    def why_skipped(self) -> str:
        lead = "most often: " if len(self.skipped) > 1 else ""
        return lead + max(self.skipped, key=self.skipped.__getitem__, default="")


def run_batch(batch: Batch) -> BatchResult:
    found, rng = BatchResult(), Random(stable_hash(batch.seed, batch.number))
    tighter: ChoiceSequence | None = None
    engine, is_real = engine_named(batch.space.engine), batch.space.engine in REAL_ENGINES
    kept, served = None, 0
    for _ in range(batch.size):
        if time.time() > batch.until:
            break
        given, tighter = tighter, None
        if kept and (served := served + 1) % CASES_ON_ONE_ENGINE:
            given = kept
        if given is None and batch.parents and rng.random() < 0.5:
            given = mutated(batch.parents[int(rng.random() * len(batch.parents))], rng)
        choose = Choices.seeded(rng, given)
        try:
            document = engine.generate(choose, batch.space)
        except BadValue as bad:
            found.skipped[f"{bad.key}: {bad.cause}"] += 1
            continue
        result = _run_case(document, batch.space.engine, found)
        kept = engine_of(choose.made) if result and engine.keeps_its_engine(document) else None
        if not result:
            continue
        reached = frozenset(name for name, count in result.paths.items() if count)
        found.combinations.setdefault(reached, choose.made)
        if not is_real and rng.random() < 0.75:
            tighter = _one_block_short(choose.made, document, result, batch.space)
    if is_real:
        found.coverage = EngineProcess.shared(real_engine(engine.name).project).coverage()
    return found


def _run_case(document: Document, engine: str, found: BatchResult) -> Result | None:
    """Count a case in `found`, and return its result if it is clean."""
    symptom, message, result, undriven, *_ = attempt(document, engine)
    found.undriven = found.undriven or undriven
    if not (symptom or result):
        found.skipped[message] += 1
        return None
    if symptom and lacks_room(document, symptom, engine):
        found.skipped[NO_ROOM] += 1
        return None
    found.cases += 1
    if result:
        found.paths.update({name: int(count > 0) for name, count in result.paths.items()})
    if symptom:
        cause = cause_of(parse(document), symptom, engine)
        found.failures.setdefault(cause, {})[found.cases] = document
    return None if symptom else result


def lacks_room(document: Document, symptom: Symptom, engine: str) -> bool:
    is_stall = symptom.kind == FindingKind.STALL
    return is_stall and engine_named(engine).lacks_room(document, symptom.place)


def _one_block_short(
    made: ChoiceSequence, document: Document, result: Result, space: Space
) -> ChoiceSequence | None:
    """Return the same case on a pool that cannot hold what this run held at its peak."""
    if len(document["requests"]) < 2 or space.holds("config.num_blocks"):
        return None
    return with_pool(made, result.stats.peak_blocks_used, needs_of(document))


def lag(batch: int) -> int:
    """A batch mutates only what was found this many batches before it, or more.

    So its cases follow from the seed alone, whatever the workers, and whichever finished first.
    """
    return max(8, batch // 4)


class Corpus:
    """It keeps the first case to reach each combination of dangerous paths."""

    def __init__(self) -> None:
        self._seen: set[Combination] = set()
        self._by_pair: dict[tuple[str, str], list[tuple[int, ChoiceSequence]]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._seen)

    def offer(self, combination: Combination, sequence: ChoiceSequence, batch: int) -> None:
        if combination not in self._seen:
            self._seen.add(combination)
            for pair in combinations(sorted(combination), 2):
                self._by_pair[pair].append((batch, sequence))

    def parents(self, batch: int, rng: Random) -> tuple[ChoiceSequence, ...]:
        """Choose cases to mutate, and favour those in which two paths meet that seldom do."""
        newest = batch - lag(batch)
        ready = [
            (count, entries)
            for _, entries in sorted(self._by_pair.items())
            if (count := bisect_right(entries, newest, key=itemgetter(0)))
        ]
        ready.sort(key=itemgetter(0))
        chosen = (
            ready[int(rng.random() ** 3 * len(ready))] for _ in range(PARENTS if ready else 0)
        )
        return tuple(entries[int(rng.random() * count)][1] for count, entries in chosen)
