"""The `check` command judges a model under the flags of `vllm serve`."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click import IntRange

from sim.cli import shared
from sim.cli.forms import Forms, command_to_share, form_options
from sim.cli.outputs import writing
from sim.cli.shared import option
from sim.config.devices import DEVICES
from sim.config.limits import MAX_REQUESTS
from sim.config.write import write_scenario
from sim.engines.vllm.planning.plan import read_model
from sim.engines.vllm.planning.versions import DEFAULT_VERSION, RELEASES, known_release
from sim.errors import CannotCheck, InputError
from sim.report.console import progress_bar
from sim.report.deployment import headlines, verdict_markdown, verdict_report
from sim.search.check.deployment import Deployment
from sim.search.check.pasted import Pasted, read_pasted
from sim.search.check.verdict import CheckOptions, CheckResult, ReplayError, judge, refused
from sim.search.runner import Options
from sim.status import Status
from sim.textfile import STDIN

_NO_SET = (
    "check has no --set. If the trace needs a key of [workload], check with --save FILE and no "
    "--trace, and then: run FILE --trace TRACE --set config.num_blocks=BLOCKS "
    "--set workload.KEY=VALUE"
)


class _Check(click.Command):
    """This command answers an unknown option by saying where vLLM's flags go."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        try:
            return super().parse_args(context, arguments)
        except click.NoSuchOption as error:
            advice = "If it is one of vLLM's, those go after two dashes: check MODEL -- FLAGS"
            raise click.UsageError(f"{error.format_message()}\n{advice}", context) from None


@click.command(cls=_Check)
@click.argument("model")
@click.argument("flags", nargs=-1, type=click.UNPROCESSED, metavar="[-- VLLM_FLAGS...]")
@click.option(
    "--gpu",
    type=click.Choice(list(DEVICES), case_sensitive=False),
    help="It decides the backends, the pool and some sizes. Without it, an H100's are assumed.",
)
@option(
    "--vllm-version V",
    f"One of {', '.join(RELEASES)}. By default the command's, or else {DEFAULT_VERSION}.",
)
@option("--trace FILE", "Also replay this trace on the whole pool.")
@option("--limit N", "Only N of it.", IntRange(1, MAX_REQUESTS))
@option("--save FILE", "Write the scenario that gives this verdict.")
@shared.cross_check_option
@shared.device_option
@shared.json_option
@form_options
def check(model: str, flags: tuple[str, ...], save: str | None, **options: Any) -> int:
    """Judge MODEL under the flags of `vllm serve`.

    MODEL is a config.json, its folder, or a Hugging Face id.
    """
    forms, gpu, limit = Forms(options), options.pop("gpu"), options.pop("limit")
    pasted = read_pasted(model, flags, options.pop("vllm_version"))
    trace = STDIN if (trace := options.pop("trace")) == "-" else trace
    if limit and not trace:
        raise InputError("--limit counts the requests of a --trace, and none is given")
    try:
        read = read_model(pasted.model, pasted.flags.get("--revision"))
    except CannotCheck:
        if not (pasted.flags.refusal and known_release(pasted.version)):
            raise
        return _report(refused(pasted.model, pasted.flags.refusal), None, forms)
    forms.prepare([*map(str, read.files.paths), *_files_named(pasted), trace], save)
    deployment = Deployment(read, pasted.flags, gpu, pasted.version)
    with progress_bar() as progress:
        try:
            verdict = judge(deployment, CheckOptions(pasted.model, trace, limit, progress, options))
        except ReplayError:
            if os.path.exists(trace):
                shared.note(_NO_SET)
            raise
    verdict = replace(verdict, notes=(*pasted.notes, *verdict.notes))
    replay = _save(save, verdict, pasted) if save else None
    if forms.draws:
        from sim.report.page.deployments import describe, verdict_sides

        with progress_bar() as progress:
            sides = verdict_sides(verdict, deployment, Options(progress=progress, **options))
            forms.draw(sides[0], sides, describe(verdict, deployment), headlines(verdict))
    return _report(verdict, replay, forms)


def _files_named(pasted: Pasted) -> list[str]:
    """List the `--config` file, and any other that the command or that file names."""
    command = pasted.flags.command
    words = [*command.launcher, *command.words, *map(str, pasted.flags.given.values())]
    return [*filter(os.path.isfile, [*words, *(word.partition("=")[2] for word in words)])]


def _save(path: str, verdict: CheckResult, pasted: Pasted) -> str | None:
    """Save the verdict's scenario. Return the command that replays the verdict, if one does."""
    if verdict.scenario is None:
        shared.note(f"no scenario replays this verdict, so {path} is not written")
        return None
    if verdict.result.status == Status.UNCHECKED:
        shared.note(f"{path} is not written: a clean run of it would hide what is unchecked")
        return None
    flags = shlex.join(pasted.flags.argv) or "no flags"
    about = f"{pasted.model} under vLLM {pasted.version}: {flags}"
    if left_out := "; ".join(entry.what for entry in verdict.result.unchecked):
        about += f". It covers only a part of that deployment, and leaves out {left_out}"
    with writing():
        write_scenario(Path(path), {**verdict.scenario, "description": about})
        if verdict.scenario.get("workload", {}).get("trace") == STDIN:
            shared.note(f"{path} does not hold the piped trace: pipe it in again, or give --trace")
        return f"{shared.program_name()} run {shlex.quote(path)}"
    return None


def _report(verdict: CheckResult, replay: str | None, forms: Forms) -> int:
    if forms.as_json:
        shared.print_json(verdict.to_json())
    elif forms.markdown:
        print(verdict_markdown(verdict, command_to_share()))
    else:
        forms.show(verdict_report(verdict, replay))
    return verdict.result.exit_status
