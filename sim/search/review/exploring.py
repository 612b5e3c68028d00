"""A worker runs a few cases that share an engine's settings, each of them on both sides."""

import time
from collections import Counter
from dataclasses import asdict, dataclass
from random import Random
from typing import NamedTuple, Protocol

from sim.config.rules import BadValue
from sim.engines.real.coverage import Blocks
from sim.findings import Finding
from sim.sanitizer import Sanitizer
from sim.search.choices import Choices, ChoiceSequence, engine_of, mutated, with_other_traffic
from sim.search.review.diff import Block, blocks_of
from sim.search.review.sides import CHANGE, Side, Sides
from sim.search.space import Document, Space
from sim.search.trial import Trial
from sim.status import Unchecked
from sim.trace.events import Event, Start

CASES_ON_ONE_ENGINE = 8
CASES_TO_REACH = 2
"""An engine is left if so many of its cases have come near no changed line."""


class Generate(Protocol):
    def __call__(self, choose: Choices, space: Space, /) -> Document: ...


class Outcome(NamedTuple):
    """This is what one side made of a case."""

    ran: bool
    finding: Finding | None = None
    cache: str = ""
    """It is the kind of the group that the finding is in."""
    message: str = ""
    is_refused: bool = False
    unseen: Unchecked | None = None
    """It is set if the case did not run, and the engine gave no reason of its own."""

    @classmethod
    def of(cls, trial: Trial) -> "Outcome":
        if not trial.result:
            return cls(
                False, None, "", trial.message, trial.is_refused, trial.undriven or trial.broke
            )
        finding, groups = next(iter(trial.result.findings), None), trial.result.groups
        place = finding.group if finding else None
        is_known = place is not None and place < len(groups)
        return cls(True, finding, groups[place or 0].kind if is_known else "", trial.message)

    @property
    def is_clean(self) -> bool:
        return self.ran and not self.finding


@dataclass
class Pair:
    """This is one case, and what both sides made of it."""

    case: Document
    outcomes: tuple[Outcome, Outcome]
    choices: ChoiceSequence
    blocks: tuple[Blocks, Blocks]
    paths: frozenset[str] = frozenset()
    differences: frozenset[str] = frozenset()
    """They name the counts of events and the statistics in which the two runs differ."""
    is_mutant: bool = False

    def reached(self, files: set[str]) -> set[Block]:
        kept = ({file: own[file] for file in files & own.keys()} for own in self.blocks)
        return {block for side, own in enumerate(kept) for block in blocks_of(side, own)}


class Exploration(NamedTuple):
    sides: Sides
    generate: Generate
    space: Space
    seed: int
    parent: ChoiceSequence | None
    targets: frozenset[Block]
    """These blocks hold changed statements."""
    nearby: frozenset[Block]
    until: float


class _Counting:
    """This watcher counts a run's events by their type."""

    row_by_row = may_ask_later = False

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def start(self, start: Start, sanitizer: Sanitizer) -> None:
        pass

    def see(self, event: Event) -> None:
        self.counts[type(event).__name__] += 1


def run_pair(sides: Sides, case: Document, choices: ChoiceSequence) -> Pair:
    (old, old_counts, old_blocks), (new, new_counts, new_blocks) = (
        _run(one, case) for one in sides
    )
    pair = Pair(case, (Outcome.of(old), Outcome.of(new)), choices, (old_blocks, new_blocks))
    if old.result and new.result:
        pair.paths = frozenset(name for name, count in new.result.paths.items() if count)
        pair.differences = frozenset(name for name, _ in old_counts.items() ^ new_counts.items())
    return pair


def _run(side: Side, case: Document) -> tuple[Trial, dict[str, float], Blocks]:
    """A line counts as reached only in a run that was judged."""
    trial = side.attempt(case, watcher := _Counting())
    blocks = side.process().recent_blocks()
    if not trial.result:
        return trial, {}, {}
    return trial, {**watcher.counts, **asdict(trial.result.stats)}, blocks


def replay(job: tuple[Sides, list[tuple[Document, ChoiceSequence]], float]) -> list[Pair]:
    sides, cases, until = job
    _forget_blocks(sides)
    return [run_pair(sides, case, choices) for case, choices in cases if time.time() < until]


def explore(job: Exploration) -> list[Pair]:
    """Traffic that reaches the changed lines is varied, and other traffic is drawn afresh."""
    rng, pairs, files = (
        Random(job.seed),
        list[Pair](),
        {block.file for block in job.nearby | job.targets},
    )
    keeps_its_engine = job.sides[CHANGE].real.keeps_its_engine
    given = job.parent and (mutated if rng.random() < 0.6 else with_other_traffic)(job.parent, rng)
    best, most, is_near, is_mutant = job.parent, (False, 0), not job.targets, bool(job.parent)
    _forget_blocks(job.sides)
    while len(pairs) < CASES_ON_ONE_ENGINE and time.time() < job.until:
        choose = Choices.seeded(rng, given)
        try:
            case = job.generate(choose, job.space)
        except BadValue as bad:
            stopped = Outcome(False, message=f"{bad.key}: {bad.cause}")
            return [*pairs, Pair({}, (stopped, stopped), {}, ({}, {}))]
        pairs.append(pair := run_pair(job.sides, case, choose.made))
        pair.is_mutant = is_mutant
        reached = pair.reached(files)
        is_near |= bool(pair.differences or reached & job.targets)
        if not (all(one.is_clean for one in pair.outcomes) and keeps_its_engine(case)):
            break  # The next case would have to start an engine in any event.
        if not is_near and len(pairs) >= CASES_TO_REACH * (1 + bool(reached & job.nearby)):
            break
        if (score := (bool(pair.differences), len(reached & job.targets))) >= most:
            best, most = choose.made, score
        given = engine_of(choose.made)
        if is_varied := bool(best and any(most) and rng.random() < 0.4):
            given = with_other_traffic(best or {}, rng) | given
        is_mutant = is_varied or bool(job.parent)
    return pairs


def _forget_blocks(sides: Sides) -> None:
    """What ran before, as in a self-test or while a case was shrunk, is not these cases' work."""
    for side in sides:
        side.process().recent_blocks()
