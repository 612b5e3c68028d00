"""Do the sanitizer and the kernels agree on fuzzed scenarios, faulty and sound?

    python benchmarks/agreement.py --jobs 16

It exits 3 if any case disagrees, and 2 if no read was compared.

One case in three is taken as it comes, in turn under any of the main design choices, under the
sound design with each source of transfers, and under six policies at random. The others take in
turn each policy that is not the sound one. They are drawn up to 400 times, until there is a finding
that the sound policy removes, and after 100 from the layout of a bundled scenario that has the
policy. Half of the cases run with --keep-going.

With --cases 90 and seed 0, it compares 1,657 reads in 2.5 CPU minutes, in Triton's interpreter with
torch 2.13 and Triton 3.9. 84 cases are replayed whole. 38 are clean, 44 confirmed, 6 latent (3 bad
scales, 2 races and a wild write) and 2 not applicable. None disagrees.
"""

import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import click

import sim
from sim.cli.shared import device_option, json_option, kernels_option, print_json
from sim.config.bundled import bundled_scenarios
from sim.config.load import parse
from sim.config.overrides import assign
from sim.config.rules import BadValue
from sim.config.write import write_scenario
from sim.faults.decisions import DECISIONS, MAIN_CHOICES
from sim.replay.device import choose_target, describe
from sim.report.console import progress_bar
from sim.result import Verdict
from sim.search.choices import Choices
from sim.search.generate import generate, random_case
from sim.search.space import Document, Space, space_around
from sim.status import Exit, Status

SOUND = parse(
    {
        "config": {"num_blocks": 2, "groups": [{"kind": "full"}]},
        "design": {"preset": "sound"},
    }
).design
SUSPECTS = [
    (decision, policy)
    for decision, entry in DECISIONS.items()
    for policy in entry.policies
    if policy != entry.policy_in(SOUND)
]
SOURCES = ("prefill", "host")
DRAWS = 400
"""One case gets so many draws, in search of a scenario in which its policy does harm."""


class Trial(NamedTuple):
    number: int
    culprit: str | None
    """Without this policy there would be no finding."""
    kind: str
    """It is the kind of the first finding, or else the status."""
    verdict: str
    reads: int
    whole_run: bool
    message: str
    keep_going: bool
    document: Document


def occasion(decision: str, rng: Random) -> Document:
    """Return keys to pin, without which a policy would seldom or never have anything to decide."""
    loads = {"transfer.source": rng.choice(SOURCES)}
    match decision:
        case "ring_sizing":
            return {"config.speculative": {"k": rng.randint(1, 6)}}
        case "block_sizing":
            sizes = {"kernel.block_sizes": rng.choice([[4, 8], [8], [32, 64], [3, 16]])}
            state = {"kind": "mamba", "state_bytes": rng.randint(1, 500_000)}
            return sizes | rng.choice([{}, {"config.groups": [{"kind": "full"}, state]}])
        case "dtype_resolution":
            return {"config.sparse_8bit": rng.random() < 0.5}
        case "scale_calibration":
            return {"config.calculate_kv_scales": True}
        case "preempted_keys":
            # The pool runs dry in step 2, after the patient request has been given its row.
            size, blocks = rng.choice([1, 2, 4]), rng.randint(2, 4)
            length = 4 * size * blocks - rng.randrange(size * blocks)
            patient = {"prompt": [[100, length]], "max_tokens": 2, "priority": 1}
            urgent = {"prompt": [[500, size]], "max_tokens": 2, "arrival": 1}
            return {
                "requests": [patient, urgent],
                "config.groups": [{"kind": "full", "block_size": size}],
                "config.prefix_caching": True,
                "config.policy": "priority",
                "config.chunked_prefill": True,
                "config.reserve_full_isl": False,
                "config.long_prefill_token_threshold": size * blocks,
                "config.max_num_batched_tokens": 32,
                "config.max_num_seqs": 2,
                "config.max_model_len": length + 2,
                "config.num_blocks": rng.randint(3 * blocks, 5 * blocks + 2),
            }
        case "load_zeroing" | "load_order":
            return {"design.zeroing": "always", "design.release_in_flight": "as-asked", **loads}
        case "release_in_flight" | "release_in_transfer" | "completions" | "load_status":
            return loads
        case "load_keys":
            return {**loads, "config.prefix_caching": True}
        case "cache_key" | "media_key":
            return {"config.prefix_caching": True}
    return {}


@cache
def catalogued(decision: str, policy: str) -> list[Space]:
    """Return the layouts of the bundled scenarios that have this policy."""
    scenarios = map(sim.load, bundled_scenarios())
    policy_in = DECISIONS[decision].policy_in
    return [space_around(one, {}) for one in scenarios if policy_in(one.design) == policy]


def draw_any(number: int, rng: Random) -> Document:
    """Draw in turn any main choices, a sound design with each kind of transfer, and any faults."""
    if number % 4 == 0:
        return random_case(rng)
    while True:
        pinned: Document = {"design.preset": "sound"}
        if number % 4 < 3:
            pinned["transfer.source"] = SOURCES[number % 2]
        else:
            pinned |= {f"design.{key}": policy for key, policy in rng.sample(SUSPECTS, 6)}
            pinned |= {"worker.memory": "uninitialised"} if rng.random() < 0.2 else {}
        with suppress(BadValue, sim.InputError):
            return generate(Choices.seeded(rng), Space(pinned, wide=True))


def draw(number: int, rng: Random) -> tuple[Document, str | None]:
    """One case in three is the fuzzer's as it comes. The others take the policies in turn."""
    if number % 3 == 0:
        return draw_any(number // 3, rng), None
    decision, policy = SUSPECTS[(number - number // 3 - 1) % len(SUSPECTS)]
    is_main = DECISIONS[decision] in MAIN_CHOICES
    for attempt in range(DRAWS):
        pinned = {**occasion(decision, rng), f"design.{decision}": policy}
        space = Space(pinned, any_design=is_main and "config.groups" not in pinned)
        if attempt >= DRAWS // 4 and not is_main and catalogued(decision, policy):
            space = rng.choice(catalogued(decision, policy))  # The fault needs a rare layout.
        with suppress(BadValue, sim.InputError):  # What was drawn does not go with the pins.
            space = replace(space, wide=not is_main or rng.random() < 0.5)
            document = generate(Choices.seeded(rng), space)
            if is_at_fault(decision, document):
                return document, f"{decision} = {policy}"
    return draw_any(number, rng), None


def is_at_fault(decision: str, document: Document) -> bool:
    """Say whether the sound policy takes the findings away. At start-up it may refuse instead."""
    findings = sim.run(parse(document)).findings
    if not findings:
        return False
    fixed = sim.run(
        parse(assign(document, f"design.{decision}", DECISIONS[decision].policy_in(SOUND)))
    )
    is_refused = fixed.status == Status.REFUSED and findings[0].step is None
    return fixed.status == Status.CLEAN or is_refused


def try_case(number: int, seed: int, device: str, kernels: str) -> Trial:
    rng = Random(f"{seed} {number}")
    document, culprit = draw(number, rng)
    keep_going = rng.random() < 0.5
    options: dict[str, Any] = {"device": device, "kernels": kernels, "keep_going": keep_going}
    try:
        result = sim.run(parse(document), cross_check=True, **options)
    except Exception as error:  # A case that cannot be judged must not pass, nor end the others.
        return Trial(
            number, culprit, "error", Verdict.DISAGREE, 0, False, repr(error), keep_going, document
        )
    check = result.cross_check
    assert check
    kind = result.findings[0].kind if result.findings else result.status
    judged = check.verdict, check.reads, check.whole_run, check.message
    return Trial(number, culprit, kind, *judged, keep_going, document)


def summarise(trials: list[Trial]) -> dict[str, Any]:
    verdicts: dict[str, Counter[str]] = {}
    for trial in sorted(trials, key=lambda trial: trial.kind):
        verdicts.setdefault(trial.kind, Counter())[trial.verdict] += 1
    return {
        "cases": len(trials),
        "reads": sum(trial.reads for trial in trials),
        "whole_runs": sum(trial.whole_run for trial in trials),
        "verdicts": verdicts,
        "culprits": Counter(sorted(filter(None, (trial.culprit for trial in trials)))),
        "disagreements": [
            {"case": trial.number, "keep_going": trial.keep_going, "message": trial.message}
            for trial in trials
            if trial.verdict == Verdict.DISAGREE
        ],
    }


def print_summary(summary: dict[str, Any]) -> None:
    print(
        "Device: {hardware}. Kernels: {kernels}. Python {python}, torch {torch}, Triton {triton}.\n"
        "{cases:,} cases ({whole_runs:,} replayed whole), {reads:,} reads, {seconds} s with "
        "{jobs} jobs.\n".format_map(summary)
    )
    print(f"| Outcome | {' | '.join(Verdict)} |\n{'|---' * (len(Verdict) + 1)}|")
    for kind, counts in summary["verdicts"].items():
        print(f"| {kind} | {' | '.join(str(counts[verdict]) for verdict in Verdict)} |")
    culprits = ", ".join(f"{name} ({count})" for name, count in summary["culprits"].items())
    print(f"\nPolicies at fault: {culprits or 'none'}")
    for case in summary["disagreements"]:
        print(f"Case {case['case']}{' with --keep-going' * case['keep_going']}: {case['message']}")


@click.command(help=__doc__)
@click.option("--cases", default=500, type=click.IntRange(1), help="How many scenarios.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="How many processes.")
@click.option("--seed", default=0, help="The same seed gives the same cases.")
@click.option("--out", type=click.Path(file_okay=False), help="A folder for those that disagree.")
@device_option
@kernels_option
@json_option
def main(
    cases: int, jobs: int, seed: int, out: str | None, device: str, kernels: str, as_json: bool
) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # The tensors are tiny, and the processes many.
    start, trials = time.monotonic(), []
    try:
        setting = describe(choose_target(device, kernels))
        if out is not None:
            Path(out).mkdir(parents=True, exist_ok=True)
    except (sim.InputError, OSError) as error:
        raise click.UsageError(str(error)) from None
    work = partial(try_case, seed=seed, device=device, kernels=kernels)
    # CUDA does not survive a fork.
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool, progress_bar() as progress:
        for trial in (pool.map if jobs > 1 else map)(work, range(cases)):
            trials.append(trial)
            if out is not None and trial.verdict == Verdict.DISAGREE:
                path = Path(out, f"case-{seed}-{trial.number}.toml")
                write_scenario(path, trial.document, trial.message)
            if progress:
                progress("cases", len(trials), cases)
    timing = {"jobs": jobs, "seconds": round(time.monotonic() - start)}
    summary = {**setting, "seed": seed, **timing, **summarise(trials)}
    (print_json if as_json else print_summary)(summary)
    if summary["disagreements"]:
        raise SystemExit(Exit.DISAGREE)
    if not summary["reads"]:
        click.echo("unchecked: no case made a read; ask for more --cases", err=True)
        raise SystemExit(Exit.UNCHECKED)


if __name__ == "__main__":
    main()
