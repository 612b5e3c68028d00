"""Plant one-line faults in the built-in engine and its worker, and search for a finding for each.

It exits 1 if a harmful mutant is missed, if one is not what mutations.toml says, or if a finding
has no harm behind it. mutations_harm.py decides what is harm. A model wrote the mutants from the
source, and the reason beside each harmless one. That is evidence and no proof, since a harm rarer
than these cases would go unseen.

The cases are the fuzzer's under the sound design, with transfers and drafters and without [worker]
options. One in four has drafts and no priorities, which favours decode runs. A case counts if the
mutant changes its events and it is clean without the mutant. The search ends at the first case with
both harm and a finding, or at the third hang.

Seed 0 and 500 cases for each of the 139 mutants take 72 CPU seconds on a shared AMD EPYC core. Of
126 harmful ones, 124 give a finding, one raises and one hangs. The 12 harmless ones are never
flagged, and one changes no case. Generated cases catch 112, after a median of 12 cases, and stored
witnesses catch the other 12. Most of those leave a wrong entry in the prefix cache.

Six mutants also harm cases that have no finding. The sanitizer does not see by itself that a
request finishes before its last row is computed, that a row passes max_model_len within its last
block, or that a batch exceeds its budget while the engine reports a size that does not.

tests/test_mutations.py runs the witnesses in mutations_witnesses.jsonl. After a change to the
engine, correct `old` and `new`, and --refresh MUTANT finds, shrinks and stores a new witness. A
rare one may need --cases 5000, or a scenario written into its line, which is tried last.
"""

import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from random import Random
from statistics import median
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import click
from mutations_mutants import (
    CLEAN,
    EXCEPTION,
    HANG,
    Mutant,
    Verdict,
    Witness,
    compiled,
    fingerprint,
    judge,
    planted,
    read_mutants,
    read_witnesses,
    write_witnesses,
)

from sim.config.load import parse
from sim.config.rules import BadValue
from sim.config.schema import Scenario
from sim.search.choices import Choices
from sim.search.generate import generate
from sim.search.space import Space

Document = dict[str, Any]
Code = tuple[FunctionType, CodeType]
_SOUND = {"design.preset": "sound", "worker": {}}
_DRAFTING = {"config.policy": "fcfs", "config.speculative": {"k": 2}}
SPACES = (Space(_SOUND | _DRAFTING), *3 * [Space(_SOUND, wide=True)])
"""One case in four favours decode runs with drafts, which are rare otherwise."""
MAX_HANGS = 3
EFFECTS = ("harmless", "missed", "breaks down", "caught")
"""Of the effects that a mutant has in its cases, the last in this order counts."""


class Case(NamedTuple):
    document: Document
    scenario: Scenario
    fingerprint: str | None


class Outcome(NamedTuple):
    witness: Witness | None
    """It is None if the mutant changes no case."""
    case: int | None
    """It counts the generated cases up to the witness, unless that is the stored one."""
    unseen: int
    """So many cases had harm and no finding."""
    false_alarm: Document | None

    @property
    def effect(self) -> str:
        return effect_of(self.witness.verdict) if self.witness else "no change"


def effect_of(verdict: Verdict) -> str:
    if not verdict.harm:
        return "harmless"
    return "caught" if verdict.is_caught else "breaks down" if verdict.finding else "missed"


def case_of(document: Document) -> Case | None:
    """Return None for a scenario that is invalid or does not start."""
    try:
        scenario = parse(document)
    except BadValue:
        return None
    original = fingerprint(scenario)
    return None if original == EXCEPTION else Case(document, scenario, original)


@cache
def generated(seed: int, number: int) -> Case | None:
    space = SPACES[number % len(SPACES)]
    return case_of(generate(Choices.seeded(Random(f"{seed} {number}")), space))


def verdict_on(case: Case | None, code: Code) -> Verdict | None:
    """Return None if the mutant changes nothing, or if the case fails without it too."""
    with planted(*code):
        if case is None or fingerprint(case.scenario) == case.fingerprint:
            return None
        verdict = judge(case.scenario)
    return verdict if verdict == CLEAN or judge(case.scenario) == CLEAN else None


def examine(code: Code, stored: Witness | None, seed: int, budget: int) -> Outcome:
    """Try generated cases up to the first that is caught, and if none is, the stored one."""

    def cases() -> Iterator[tuple[int | None, Case | None]]:
        for number in range(1, budget + 1):
            if hangs < MAX_HANGS:
                yield number, generated(seed, number)
        if stored:
            yield None, case_of(stored.scenario)

    best, best_number, best_rank, unseen, hangs, false_alarm = None, None, -1, 0, 0, None
    for number, case in cases():
        if not (case and (verdict := verdict_on(case, code))):
            continue
        unseen += bool(verdict.harm and not verdict.finding)
        hangs += HANG in verdict
        if verdict.finding and not verdict.harm:
            false_alarm = false_alarm or case.document
        elif (rank := EFFECTS.index(effect_of(verdict))) > best_rank:
            best, best_number, best_rank = Witness(verdict, case.document), number, rank
        if verdict.is_caught:
            break
    return Outcome(best, best_number, unseen, false_alarm)


def shrunk(witness: Witness, code: Code) -> Witness:
    """Leave out requests, groups and keys for as long as the verdict stays."""
    document, tried = witness.scenario, 0
    while candidate := next(islice(_with_one_part_less(document), tried, None), None):
        is_sound = candidate.get("design") == document["design"]
        if is_sound and verdict_on(case_of(candidate), code) == witness.verdict:
            document = candidate
        else:
            tried += 1
    return Witness(witness.verdict, document)


def _with_one_part_less(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for key in reversed(value):
            yield {other: part for other, part in value.items() if other != key}
            for less in _with_one_part_less(value[key]):
                yield value | {key: less}
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for index in range(len(value)):
            yield value[:index] + value[index + 1 :]
        for index, part in enumerate(value):
            for less in _with_one_part_less(part):
                yield [*value[:index], less, *value[index + 1 :]]


def expected_effects(mutant: Mutant) -> list[str]:
    if mutant.equivalent:
        return ["no change"]
    return ["harmless"] if mutant.harmless else ["caught", "breaks down"]


def complaint(mutant: Mutant, outcome: Outcome) -> str:
    if outcome.false_alarm:
        return f"a finding has no harm behind it in {json.dumps(outcome.false_alarm)}"
    expected = expected_effects(mutant)
    if outcome.effect in expected:
        return ""
    return f"the effect is {outcome.effect!r}, but mutations.toml expects {expected[0]!r}"


def table_row(mutant: Mutant, outcome: Outcome) -> str:
    harm, finding = outcome.witness.verdict if outcome.witness else CLEAN
    case = (outcome.case or "stored") if harm else ""
    cells = mutant.name, outcome.effect, harm or "", finding or "", case, outcome.unseen or ""
    return f"| {' | '.join(map(str, cells))} |"


def print_summary(outcomes: list[Outcome]) -> None:
    effects = Counter(outcome.effect for outcome in outcomes)
    print("\n" + ", ".join(f"{effect}: {count}" for effect, count in effects.most_common()))
    if cases := [one.case for one in outcomes if one.effect == "caught" and one.case]:
        print(f"Generated cases catch {len(cases)}, after a median of {median(cases):g}.")
    print(f"It took {time.process_time():.0f} CPU seconds.")


@click.command(help=__doc__)
@click.argument("names", nargs=-1, metavar="[MUTANT]...")
@click.option("--cases", default=500, type=click.IntRange(1), help="The budget for each mutant.")
@click.option("--seed", default=0, help="Another seed gives other cases.")
@click.option("--refresh", is_flag=True, help="Store a small witness scenario for each mutant.")
@click.option("--json", "json_only", is_flag=True, help="Print one object, with the scenarios.")
def main(names: tuple[str, ...], cases: int, seed: int, refresh: bool, json_only: bool) -> None:
    try:
        mutants, witnesses = read_mutants(), read_witnesses()
        if unknown := [name for name in names if name not in mutants]:
            raise click.UsageError(f"mutations.toml has no mutant named {unknown[0]!r}")
        codes = {name: compiled(mutants[name]) for name in names or mutants}
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    if not json_only:
        print("| Mutant | Effect | Harm | Finding | Case | Harmful cases without a finding |")
        print("|---|---|---|---|---|---|", flush=True)
    outcomes, failed = {}, False
    for name, code in codes.items():
        outcome = outcomes[name] = examine(code, witnesses.get(name), seed, cases)
        if not json_only:
            print(table_row(mutants[name], outcome), flush=True)
        if problem := complaint(mutants[name], outcome):
            click.echo(f"{name}: {problem}", err=True)
            failed = True
        elif refresh and outcome.witness:
            witnesses[name] = shrunk(outcome.witness, code)
            write_witnesses(witnesses)
    if json_only:
        print(json.dumps({name: as_json(outcome) for name, outcome in outcomes.items()}))
    else:
        print_summary(list(outcomes.values()))
    sys.exit(failed)


def as_json(outcome: Outcome) -> Document:
    verdict, scenario = outcome.witness or (CLEAN, None)
    about = {"effect": outcome.effect, "case": outcome.case, "unseen": outcome.unseen}
    return about | verdict._asdict() | {"scenario": scenario}


if __name__ == "__main__":
    main()
