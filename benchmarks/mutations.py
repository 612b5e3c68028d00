"""Plant small slips in the scheduler, pool, prefix cache and worker, and fuzz for each one.

    python benchmarks/mutations.py [SLIP ...]

Exits 1 on an alarm that the independent check does not confirm. A missed target is printed as
such. docs/mutations.md has the method.
"""

import json
import multiprocessing
import os
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import click
from mutations_harm import harm_of, memory_use
from mutations_search import HANG_SECONDS, Catch, Hang, hang_guard, search
from mutations_slips import Slip, planted, read_slips

from sim.config.load import parse
from sim.config.schema import Scenario
from sim.search.room import has_room

TARGET = 0.95
SLOT_CHECKS = 300
"""Of the cases that a slip changes, this many also go through the slot-by-slot checker."""
WITNESSES = Path(__file__).with_name("mutations_witnesses.jsonl")
"""Cases in which rare slips do harm, so that no seed can take those for harmless. They are only
compared: the fuzzer never sees them."""

Baseline = list[tuple[Scenario, int]]
"""Cases, each with the memory use of the engine as it is."""


class Budget(NamedTuple):
    compared: int
    most: int


class Outcome(NamedTuple):
    slip: Slip
    finding: Catch | None
    breakdown: Catch | None
    harm: str | None
    changed: int
    """In how many of the cases compared, which end at the first harm."""
    unconfirmed: bool

    @property
    def effect(self) -> str:
        return "harmful" if self.harm else "harmless" if self.changed else "none"


def take_baseline(seed: int, budget: int) -> Baseline:
    control = search(seed, budget)
    if alarm := control.finding or control.breakdown:
        raise click.ClickException(f"without any slip, case {alarm.cases} fails: {alarm.message}")
    documents = [*map(json.loads, WITNESSES.read_text().splitlines()), *control.clean]
    scenarios = [parse(document) for document in documents if has_room(document)]
    for number, scenario in enumerate(scenarios):
        if harm := harm_of(scenario, number < SLOT_CHECKS):
            raise click.ClickException(f"without any slip, the independent check says: {harm}")
    return [(scenario, memory_use(scenario)) for scenario in scenarios]


def examine(slip: Slip, baseline: Baseline, seed: int, budget: Budget) -> Outcome:
    harm, changed = _compare(slip, baseline)
    # A slip that changed no case may only be rare. A harmless one is fuzzed for false alarms.
    with planted(slip):
        found = search(seed, budget.compared, None if changed and not harm else budget.most)
    unconfirmed = False
    if catch := found.finding or found.breakdown:
        witness = parse(catch.document)
        confirmed, _ = _compare(slip, [(witness, memory_use(witness))])
        unconfirmed = not confirmed or harm_of(witness) is not None
        if not unconfirmed:
            harm, changed = confirmed, changed or 1
    return Outcome(slip, found.finding, found.breakdown, harm, changed, unconfirmed)


def _compare(slip: Slip, baseline: Baseline) -> tuple[str | None, int]:
    changed = 0
    with planted(slip):
        for scenario, original in baseline:
            if (use := _guarded(memory_use, scenario)) == original:
                continue
            changed += 1
            # The Steps settle every access, so a worker has no other right way.
            harm = "the same Steps give other Ops"
            if not slip.in_worker:
                harm = _guarded(harm_of, scenario, changed <= SLOT_CHECKS)
            if harm or isinstance(use, str):
                return harm or use, changed
    return None, changed


def _guarded(measure: Callable[..., Any], *arguments: object) -> Any:
    try:
        with hang_guard(3 * HANG_SECONDS):
            return measure(*arguments)
    except Hang:
        return "it hangs"
    except Exception as error:
        return f"it raises {type(error).__name__}"


def in_a_fork(function: Callable[..., Outcome], *arguments: object) -> Outcome:
    """So that nothing which one slip leaves behind can reach the next."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function(*arguments)))
    child.start()
    sender.close()
    try:
        outcome: Outcome = receiver.recv()
    except EOFError:
        raise click.ClickException(f"the process for {arguments[0]} died") from None
    finally:
        child.join()
    return outcome


def table_row(outcome: Outcome) -> str:
    slip, finding, breakdown, harm, changed, unconfirmed = outcome
    effect = harm or (f"harmless in {changed:,} changed cases" if changed else "no change")
    caught = f"{finding.kind} | {finding.cases:,} | {finding.seconds:.2f}" if finding else "no | |"
    broke = f"{breakdown.kind} at case {breakdown.cases:,}" if breakdown else ""
    remark = " (ALARM NOT CONFIRMED)" if unconfirmed else ""
    file = slip.file.rpartition("/")[2]
    return f"| {slip.name} | {file} | {effect}{remark} | {caught} | {broke} |"


def rates(outcomes: list[Outcome]) -> dict[str, dict[str, int]]:
    denominators = {
        "harmful": [one for one in outcomes if one.harm],
        "harmful or unmodelled": [one for one in outcomes if one.harm or one.slip.unmodelled],
        "any change": [one for one in outcomes if one.changed],
    }
    return {
        name: {
            "slips": len(members),
            "findings": sum(bool(one.finding) for one in members),
            "findings_or_breakdowns": sum(bool(one.finding or one.breakdown) for one in members),
        }
        for name, members in denominators.items()
    }


def print_summary(outcomes: list[Outcome]) -> None:
    print("\n| Slips | Count | Caught by a finding | By a finding, an exception or a hang |")
    print("|---|---|---|---|")
    for name, counts in rates(outcomes).items():
        total, *caught = counts.values()
        shares = (f"{count} ({count / total:.1%})" if total else "0" for count in caught)
        print(f"| {name} | {total} | {' | '.join(shares)} |")
    total, found, _ = rates(outcomes)["harmful"].values()
    verdict = "met" if found >= TARGET * total else "MISSED"
    print(f"\nThe target, a finding for {TARGET:.0%} of the harmful slips, is {verdict}.")
    if findings := [one.finding for one in outcomes if one.finding]:
        cases, seconds = [one.cases for one in findings], [one.seconds for one in findings]
        print(f"Cases to a finding: median {median(cases):g}, most {max(cases):,}.")
        print(f"CPU seconds to a finding: median {median(seconds):.2f}, most {max(seconds):.2f}.")
    print(f"The whole benchmark took {sum(os.times()[:4]):.0f} CPU seconds.")


def as_json(outcome: Outcome) -> dict[str, Any]:
    catches = {"finding": outcome.finding, "breakdown": outcome.breakdown}
    return {
        **outcome._asdict(),
        "slip": outcome.slip._asdict(),
        "effect": outcome.effect,
        **{name: catch._asdict() for name, catch in catches.items() if catch},
    }


@click.command(help=__doc__)
@click.argument("names", nargs=-1, metavar="[SLIP]...")
@click.option("--cases", default=10_000, type=click.IntRange(1), help="The budget for each slip.")
@click.option(
    "--compared",
    default=2000,
    type=click.IntRange(1),
    help="Cases that measure a slip's effect. It is also the budget for a harmless one.",
)
@click.option("--seed", default=0, help="Another seed gives other cases.")
@click.option("--json", "json_only", is_flag=True, help="One object, with each catching case.")
def main(names: tuple[str, ...], cases: int, compared: int, seed: int, json_only: bool) -> None:
    slips = {slip.name: slip for slip in read_slips()}
    if unknown := [name for name in names if name not in slips]:
        raise click.UsageError(f"mutations.toml has no slip named {unknown[0]!r}")
    budget = Budget(min(compared, cases), cases)
    baseline, outcomes = take_baseline(seed, budget.compared), []
    if not json_only:
        print("| Slip | File | Measured effect | Finding | Cases | CPU s | Exception or hang |")
        print("|---|---|---|---|---|---|---|", flush=True)
    for name in names or slips:
        outcomes.append(in_a_fork(examine, slips[name], baseline, seed, budget))
        if not json_only:
            print(table_row(outcomes[-1]), flush=True)
    if json_only:
        report = {
            "seed": seed,
            "cases": cases,
            "compared": budget.compared,
            "rates": rates(outcomes),
        }
        print(json.dumps(report | {"slips": [as_json(one) for one in outcomes]}))
    else:
        print_summary(outcomes)
    total, found, _ = rates(outcomes)["harmful"].values()
    missed = not names and found < TARGET * total
    sys.exit(missed or any(one.unconfirmed for one in outcomes))


if __name__ == "__main__":
    main()
