"""A worker runs a few cases, each of them on both sides."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from random import Random
from typing import NamedTuple, Protocol

from sim.config.rules import BadValue
from sim.engines.real.coverage import Blocks
from sim.findings import Finding
from sim.sanitizer import Sanitizer
from sim.search.choices import Choices, ChoiceSequence, engine_of, mutated, with_other_traffic
from sim.search.review.cost import odds_of_running
from sim.search.review.diff import Block, blocks_of
from sim.search.review.sides import BASE, CHANGE, Side, Sides
from sim.search.space import Document, Space
from sim.search.trial import Trial
from sim.status import Unchecked
from sim.trace.events import Event, Start

CASES_ON_ONE_ENGINE, STEPS_ON_ONE_ENGINE = 4, 60
"""Settings are kept for so many cases or steps, so that slow ones do not take all the time."""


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

    @property
    def victim(self) -> object:
        finding = self.finding
        return finding and (finding.kind, finding.request, self.cache, finding.position)

    def happens_as(self, other: "Outcome") -> bool:
        """Tell whether both harm the same token in the same step, wherever in the code."""
        steps = {one.finding and one.finding.step for one in (self, other)}
        return self.victim == other.victim and len(steps) == 1


@dataclass
class Pair:
    """This is one case, and what both sides made of it."""

    case: Document
    outcomes: tuple[Outcome, Outcome]
    choices: ChoiceSequence
    blocks: tuple[Blocks, Blocks]
    counts: tuple[dict[str, float], dict[str, float]] = ({}, {})
    """They hold each run's statistics, and its number of events of each type."""
    paths: frozenset[str] = frozenset()
    is_mutant: bool = False

    @property
    def differences(self) -> frozenset[str]:
        """Name the counts in which the two runs differ."""
        old, new = self.counts
        return frozenset(name for name, _ in old.items() ^ new.items() if old and new)

    def reached(self, files: set[str]) -> set[Block]:
        kept = ({file: own[file] for file in files & own.keys()} for own in self.blocks)
        return {block for side, own in enumerate(kept) for block in blocks_of(side, own)}


class Exploration(NamedTuple):
    sides: Sides
    generate: Generate
    space: Space
    seed: int
    parents: list[ChoiceSequence | None]
    """Each of these cases is varied. For None, a case is drawn blindly."""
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
    """Naming a source line takes a second and slower run, so for a shared fault one side does."""
    new, new_counts, new_blocks = _run(sides[CHANGE], case)
    old, old_counts, old_blocks = _run(sides[BASE], case, confirms=not new.symptom)
    if old.symptom and new.symptom and not Outcome.of(old).happens_as(Outcome.of(new)):
        old, old_counts, old_blocks = _run(sides[BASE], case)
    outcomes, blocks = (Outcome.of(old), Outcome.of(new)), (old_blocks, new_blocks)
    paths = (
        frozenset(name for name, count in new.result.paths.items() if count)
        if new.result
        else frozenset()
    )
    return Pair(case, outcomes, choices, blocks, (old_counts, new_counts), paths)


def _run(
    side: Side, case: Document, confirms: bool = True
) -> tuple[Trial, dict[str, float], Blocks]:
    """A line counts as reached only in a run that was judged."""
    trial = side.attempt(case, watcher := _Counting(), confirms)
    blocks = side.process().recent_blocks()
    if not trial.result:
        return trial, {}, {}
    return trial, {**watcher.counts, **asdict(trial.result.stats)}, blocks


def replay(job: tuple[Sides, list[tuple[Document, ChoiceSequence]], float]) -> list[Pair]:
    sides, cases, until = job
    _forget_blocks(sides)
    return [run_pair(sides, case, choices) for case, choices in cases if time.time() < until]


def explore(job: Exploration) -> list[Pair]:
    rng, pairs = Random(job.seed), list[Pair]()
    _forget_blocks(job.sides)
    for parent in job.parents:
        pairs += _on_one_engine(job, parent, rng)
    return pairs


def _on_one_engine(job: Exploration, parent: ChoiceSequence | None, rng: Random) -> Iterator[Pair]:
    """Traffic that reaches the changed lines is varied, and other traffic is drawn afresh."""
    files = {block.file for block in job.nearby | job.targets}
    given = parent and (mutated if rng.random() < 0.5 else with_other_traffic)(parent, rng)
    best, most, is_mutant, steps = parent, (False, 0), bool(parent), 0.0
    for _ in range(CASES_ON_ONE_ENGINE):
        if time.time() > job.until or steps > STEPS_ON_ONE_ENGINE:
            return
        choose = Choices.seeded(rng, given)
        try:
            case = job.generate(choose, job.space)
        except BadValue as bad:
            stopped = Outcome(False, message=f"{bad.key}: {bad.cause}")
            yield Pair({}, (stopped, stopped), {}, ({}, {}))
            return
        if rng.random() > odds_of_running(case):
            given = engine_of(choose.made)
            continue
        pair = run_pair(job.sides, case, choose.made)
        pair.is_mutant, reached = is_mutant, pair.reached(files)
        steps += pair.counts[CHANGE].get("steps", 0)
        yield pair
        is_near = pair.differences or reached & (job.nearby | job.targets) or not job.targets
        if not (is_near and all(one.is_clean for one in pair.outcomes)):
            return
        if (score := (bool(pair.differences), len(reached & job.targets))) >= most:
            best, most = choose.made, score
        given = engine_of(choose.made)
        if is_varied := bool(best and any(most) and rng.random() < 0.3):
            given = with_other_traffic(best or {}, rng) | given
        is_mutant = is_varied or bool(parent)


def _forget_blocks(sides: Sides) -> None:
    """What ran before, as in a self-test or while a case was shrunk, is not these cases' work."""
    for side in sides:
        side.process().recent_blocks()
