"""The `prove` command runs every small workload, or finds the least safe rings."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

import sim
from sim.cli import shared
from sim.cli.outputs import require_outputs, writing
from sim.report.console import open_console, progress_bar, styled
from sim.status import Exit, Status

_BOUNDS = ("requests", "prompt", "output", "delay")
_OF_SCENARIOS = (*_BOUNDS, "out", "fixed", "variant", "settings")
_OF_RINGS = ("ratio", "drafts", "block_size")


@click.command()
@click.argument("scenario", required=False)
@shared.patch_options
@click.option("--requests", type=click.IntRange(1, 6), metavar="N", help="Up to N requests.")
@click.option("--prompt", type=click.IntRange(1, 10**6), metavar="N", help="Prompts of 1 to N.")
@click.option("--output", type=click.IntRange(1, 1000), metavar="N", help="Outputs of 1 to N.")
@click.option("--delay", type=click.IntRange(0, 1000), metavar="N", help="Arrivals up to step N.")
@click.option("--out", metavar="FILE", help="Write the counterexample as a scenario.")
@click.option("--rings", is_flag=True, help="Find the least safe ring for each ratio and drafts.")
@click.option(
    "--ratio",
    type=click.IntRange(1, 128),
    multiple=True,
    metavar="R",
    help="With --rings: a compress ratio. May be repeated; the default is 2, 4 and 8.",
)
@click.option(
    "--drafts", type=click.IntRange(0, 32), metavar="K", help="With --rings: 0 to K; 8 by default."
)
@click.option(
    "--block-size",
    type=click.IntRange(1, 4096),
    multiple=True,
    metavar="B",
    help="With --rings: widen to a divisor of B. May be repeated; the default is 16, 848 and 1616.",
)
@shared.engine_option
@shared.set_option
@shared.plugin_option
@shared.worker_options
@shared.json_option
def prove(scenario: str | None, rings: bool, as_json: bool, **options: Any) -> int:
    """Run every small workload on SCENARIO's configuration: a proof, or the shortest fault."""
    if (scenario is not None) == rings:
        raise sim.InputError(f"give a SCENARIO or --rings{', not both' * rings}")
    for name in _OF_RINGS if scenario is not None else _OF_SCENARIOS:
        if options[name] not in (None, (), {}) and options[name] is not False:
            flag = "--set" if name == "settings" else f"--{name.replace('_', '-')}"
            needs = "a SCENARIO in place of --rings" if rings else "--rings in place of a SCENARIO"
            raise sim.InputError(f"{flag} needs {needs}")
    if scenario is None:
        return _prove_rings(options, as_json)
    loaded = sim.load(scenario, **{n: options[n] for n in ("fixed", "variant", "settings")})
    try:
        return _prove_scenario(loaded, options, as_json)
    except sim.Refusal as refusal:
        about = {"scenario": loaded.name, "status": Status.REFUSED, "refusal": str(refusal)}
        if as_json:
            shared.print_json({"version": shared.JSON_VERSION, **about, "proved": False})
        else:
            open_console().print(styled("refused", "bold yellow", f": {refusal}"), soft_wrap=True)
        return Exit.FAULT


def _prove_scenario(scenario: sim.Scenario, options: dict[str, Any], as_json: bool) -> int:
    from sim.config.write import as_document
    from sim.report.proof import print_proof
    from sim.search import prove as proving
    from sim.search.bounds import default_bounds
    from sim.search.failures import describe_failure, replay_arguments, write_failure
    from sim.search.listing import without_workload
    from sim.search.trial import Symptom
    from sim.search.workers import open_workers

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
    if as_json:
        about: dict[str, Any] = {"scenario": scenario.name, "status": proof.status}
        about["proved"] = proof.status == Status.CLEAN
        about["unchecked"] = list(map(asdict, proof.unchecked))
        about["bounds"] = list(map(asdict, bounds))
        counts = ("workloads", "runs", "too_large", "not_checked")
        about |= {name: getattr(proof, name) for name in counts}
        about["findings"] = failing.to_json()["findings"] if failing else []
        shared.print_json({"version": shared.JSON_VERSION, **about, "counterexample": document})
    else:
        print_proof(open_console(), scenario, proof, failing, replay)
    return Exit.FAULT if found else Exit.UNCHECKED if proof.unchecked else Exit.OK


def _prove_rings(options: dict[str, Any], as_json: bool) -> int:
    from sim.report.proof import print_rings
    from sim.search.rings import answer
    from sim.search.workers import in_order, open_workers

    if options["engine"] != "builtin":
        raise sim.InputError("--engine needs a SCENARIO: the proof for rings has no scheduler")
    most = 8 if options["drafts"] is None else options["drafts"]
    blocks = options["block_size"] or (16, 848, 1616)
    questions = [(r, k, blocks) for r in options["ratio"] or (2, 4, 8) for k in range(most + 1)]
    answers = []
    with open_workers(options["jobs"], options["cluster"]) as workers, progress_bar() as bar:
        for one in in_order(workers, answer, questions):
            answers.append(one)
            shared.stage(bar, "rings")(len(answers), len(questions))
    if as_json:
        shared.print_json({"version": shared.JSON_VERSION, "rings": list(map(asdict, answers))})
    else:
        print_rings(open_console(), answers)
    safe = all(a.vllm_safe and all(w.safe is not False for w in a.widened) for a in answers)
    return Exit.OK if safe else Exit.FAULT
