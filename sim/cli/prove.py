"""The `prove` command runs every small workload, or finds the least safe rings."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
from click import IntRange
from click.core import ParameterSource

import sim
from sim.cli import shared
from sim.cli.outputs import require_outputs, writing
from sim.cli.shared import option
from sim.config.write import as_document
from sim.report.console import progress_bar, styled
from sim.report.proof import proof_report, rings_report
from sim.search import prove as proving
from sim.search.bounds import default_bounds
from sim.search.failures import describe_failure, replay_arguments, write_failure
from sim.search.rings import answer
from sim.search.shrink import without_workload
from sim.search.trial import Symptom
from sim.search.workers import in_order, open_workers
from sim.status import Exit, Status

_BOUNDS = ("requests", "prompt", "output", "delay")
_OF_SCENARIOS = (*_BOUNDS, "out", "fixed", "variant", "settings")
_OF_RINGS = ("ratio", "drafts", "block_size")
_RATIO = "With --rings: a compress ratio. May be repeated; the default is 2, 4 and 8."
_BLOCK = "With --rings: widen to a divisor of B. May be repeated; the default is 16, 848 and 1616."


@click.command()
@click.argument("scenario", required=False)
@shared.patch_options
@option("--requests N", "Up to N requests.", IntRange(1, 6))
@option("--prompt N", "Prompts of 1 to N.", IntRange(1, 10**6))
@option("--output N", "Outputs of 1 to N.", IntRange(1, 1000))
@option("--delay N", "Arrivals up to step N.", IntRange(0, 1000))
@option("--out FILE", "Write the counterexample as a scenario.")
@option("--rings", "Find the least safe ring for each ratio and drafts.")
@option("--ratio R", _RATIO, IntRange(1, 128), multiple=True, default=(2, 4, 8))
@option("--drafts K", "With --rings: 0 to K; 8 by default.", IntRange(0, 32), default=8)
@option("--block-size B", _BLOCK, IntRange(1, 4096), multiple=True, default=(16, 848, 1616))
@shared.search_options
def prove(scenario: str | None, rings: bool, as_json: bool, **options: Any) -> int:
    """Run every small workload on SCENARIO's configuration: a proof, or the shortest fault.

    It tries every length of prompt and output, every order of arrival and every number of accepted
    drafts. With priorities it tries every ranking, and with prefix caching related and unrelated
    prompts. Aborts, stop tokens, adapters, salts, media, latencies and other pool sizes are left to
    fuzz. More than 10^8 runs are refused.

    By default a lone request has outputs of up to k + 3, and prompts of up to one more than the lcm
    of the block sizes plus the widest window, and at least 16. Two requests have outputs of up to
    3, and three of up to 2. They arrive by step 2, with prompts as long as keeps them to about
    6,000 runs. The counterexample has the fewest requests, and then the fewest tokens. If only the
    scenario's own requests fail, it has those.

    --rings has no bound on length, and holds for a kernel that reads the ring before it writes the
    row.

    --json gives status, proved, unchecked, bounds, workloads, runs, too_large, not_checked,
    findings and counterexample.
    """
    if (scenario is not None) == rings:
        raise sim.InputError(f"give a SCENARIO or --rings{', not both' * rings}")
    for name in _OF_SCENARIOS if rings else _OF_RINGS:
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            flag = "--set" if name == "settings" else f"--{name.replace('_', '-')}"
            needs = "a SCENARIO in place of --rings" if rings else "--rings in place of a SCENARIO"
            raise sim.InputError(f"{flag} needs {needs}")
    if scenario is None:
        return _prove_rings(options, as_json)
    loaded = sim.load(scenario, **shared.take_overrides(options))
    try:
        return _prove_scenario(loaded, options, as_json)
    except sim.Refusal as refusal:
        about = {"scenario": loaded.name, "status": Status.REFUSED, "refusal": str(refusal)}
        line = styled("refused", "bold yellow", f": {refusal}")
        shared.report(as_json, {**about, "proved": False}, [line])
        return Exit.FAULT


def _prove_scenario(scenario: sim.Scenario, options: dict[str, Any], as_json: bool) -> int:
    engine, out = options["engine"], options["out"]
    require_outputs([out], scenario.input_files)
    bounds = default_bounds(scenario, **{name: options[name] for name in _BOUNDS})
    with open_workers(options["jobs"], options["cluster"]) as workers, progress_bar() as bar:
        proof = proving.prove(scenario, bounds, engine, workers, shared.stage(bar, "runs"))
    found, failing, document, replay = proof.counterexample, None, None, None
    if found:
        base = scenario if found.is_own else without_workload(scenario)
        case = replace(base, requests=found.requests)
        failing, document = sim.run(case, engine=engine), {"requests": [], **as_document(case)}
        if out:
            with writing():
                failure = describe_failure(Path(out), document, Symptom(found.kind), engine)
                write_failure(failure, engine)
                replay = f"{shared.program_to_share()} {replay_arguments(Path(out), engine)}"
    about: dict[str, Any] = {"scenario": scenario.name, "status": proof.status}
    about["proved"] = proof.status == Status.CLEAN
    about["unchecked"] = list(map(asdict, proof.unchecked))
    about["bounds"] = list(map(asdict, bounds))
    about |= {key: getattr(proof, key) for key in ("workloads", "runs", "too_large", "not_checked")}
    about["findings"] = failing.to_json()["findings"] if failing else []
    about["counterexample"] = document
    shared.report(as_json, about, proof_report(scenario, proof, failing, replay))
    return Exit.FAULT if found else Exit.UNCHECKED if proof.unchecked else Exit.OK


def _prove_rings(options: dict[str, Any], as_json: bool) -> int:
    if options["engine"] != "builtin":
        raise sim.InputError("--engine needs a SCENARIO: the proof for rings has no scheduler")
    drafts, answers = range(options["drafts"] + 1), []
    questions = [(ratio, k, options["block_size"]) for ratio in options["ratio"] for k in drafts]
    with open_workers(options["jobs"], options["cluster"]) as workers, progress_bar() as bar:
        for one in in_order(workers, answer, questions):
            answers.append(one)
            shared.stage(bar, "rings")(len(answers), len(questions))
    shared.report(as_json, {"rings": list(map(asdict, answers))}, rings_report(answers))
    safe = all(a.vllm_safe and all(w.safe is not False for w in a.widened) for a in answers)
    return Exit.OK if safe else Exit.FAULT
