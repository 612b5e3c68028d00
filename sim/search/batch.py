"""The fuzzer's hot loop: one batch of cases, on one worker."""

import time
from collections import Counter
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from sim.config.load import parse
from sim.config.rules import BadValue
from sim.result import Result
from sim.search.causes import Cause, cause_of
from sim.search.choices import Choices, Tape, mutated
from sim.search.corpus import Combination
from sim.search.generate import generate
from sim.search.room import has_room, needs_of
from sim.search.space import Document, Space
from sim.search.traffic import choices_for_pool
from sim.search.trial import attempt, without_numbers
from sim.status import Unchecked
from sim.trace.tokens import stable_hash


class Batch(NamedTuple):
    space: Space
    seed: int
    number: int
    size: int
    parents: tuple[Tape, ...]
    """Many of the cases are mutants of these."""
    until: float
    """On the wall clock, which machines share."""


@dataclass
class Harvest:
    cases: int = 0
    """Those that started."""
    paths: Counter[str] = field(default_factory=Counter)
    """In how many cases each was reached; 0 for one that was only possible."""
    combinations: dict[Combination, Tape] = field(default_factory=dict)
    failures: dict[Cause, list[Tape]] = field(default_factory=dict)
    first_case: dict[Cause, int] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    """Cases that did not start, by their reason."""
    examples: dict[str, str] = field(default_factory=dict)
    """For each such reason, one in its own words."""
    undriven: Unchecked | None = None
    """It tells of the first case that the engine could not be driven through."""


def run_batch(batch: Batch) -> Harvest:
    harvest, rng = Harvest(), Random(stable_hash(batch.seed, batch.number))
    squeezed: Tape | None = None
    for _ in range(batch.size):
        if time.time() > batch.until:
            break
        tape, squeezed = squeezed, None
        if tape is None and batch.parents and rng.random() < 0.5:
            tape = mutated(batch.parents[int(rng.random() * len(batch.parents))], rng)
        choose = Choices.seeded(rng, tape)
        try:
            document = generate(choose, batch.space)
        except BadValue as bad:
            _skip(harvest, f"{bad.key}: {bad.cause}")
            continue
        symptom, message, result, undriven = attempt(document, batch.space.engine)
        harvest.undriven = harvest.undriven or undriven
        if not (symptom or result):
            _skip(harvest, message)
            continue
        if symptom and symptom.kind == "stall" and not has_room(document):
            _skip(harvest, "the pool or the batch, as set, is too small for one of the requests")
            continue
        harvest.cases += 1
        if symptom:
            cause = cause_of(parse(document), symptom, batch.space.engine)
            harvest.failures.setdefault(cause, []).append(choose.made)
            harvest.first_case.setdefault(cause, harvest.cases)
        if result:
            for name, count in result.paths.items():
                harvest.paths[name] += count > 0
            if not symptom:
                reached = frozenset(name for name, count in result.paths.items() if count)
                harvest.combinations.setdefault(reached, choose.made)
                if rng.random() < 0.75:
                    squeezed = _one_block_short(choose.made, document, result, batch.space)
    return harvest


def _one_block_short(tape: Tape, document: Document, result: Result, space: Space) -> Tape | None:
    """The same case, on a pool that cannot hold what this run held at its peak."""
    if len(document["requests"]) < 2 or space.holds("config.num_blocks"):
        return None
    pool = choices_for_pool(result.stats.peak_blocks_used, needs_of(document))
    return {**tape, "pool": pool} if pool else None


def _skip(harvest: Harvest, message: str) -> None:
    reason = without_numbers(message)
    harvest.skipped[reason] += 1
    harvest.examples.setdefault(reason, message)
