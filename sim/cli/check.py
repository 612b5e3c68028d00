"""The `check` command judges a model under the flags of `vllm serve`."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sim.atomic import require_target
from sim.cli import shared
from sim.cli.outputs import writing
from sim.cli.pages import Pages, page_options
from sim.config.devices import DEVICES
from sim.config.limits import MAX_REQUESTS
from sim.config.write import write_scenario
from sim.engines.vllm.planning.plan import read_model
from sim.engines.vllm.planning.versions import DEFAULT_VERSION, RELEASES, known_release
from sim.errors import CannotCheck, InputError
from sim.report.console import open_console, progress_bar
from sim.report.deployment import print_verdict
from sim.report.markdown import verdict_markdown
from sim.search.check.deployment import Deployment
from sim.search.check.pasted import Pasted, read_pasted
from sim.search.check.verdict import CheckOptions, CheckResult, ReplayError, judge, refused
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
@click.option(
    "--vllm-version",
    metavar="V",
    help=f"One of {', '.join(RELEASES)}. By default the command's, or else {DEFAULT_VERSION}.",
)
@click.option("--trace", metavar="FILE", help="Also replay this trace on the whole pool.")
@click.option("--limit", type=click.IntRange(1, MAX_REQUESTS), metavar="N", help="Only N of it.")
@click.option("--save", metavar="FILE", help="Write the scenario that gives this verdict.")
@shared.cross_check_option
@shared.device_option
@shared.json_option
@shared.format_option
@page_options
def check(model: str, flags: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Judge MODEL under the flags of `vllm serve`.

    MODEL is a config.json, its folder, or a Hugging Face id.
    """
    markdown = shared.wants_markdown(options, as_json)
    save, gpu, limit = options.pop("save"), options.pop("gpu"), options.pop("limit")
    pasted = read_pasted(model, flags, options.pop("vllm_version"))
    trace = STDIN if (trace := options.pop("trace")) == "-" else trace
    if limit and not trace:
        raise InputError("--limit counts the requests of a --trace, and none is given")
    try:
        read = read_model(pasted.model, pasted.flags.get("--revision"))
    except CannotCheck:
        if not (pasted.flags.refusal and known_release(pasted.version)):
            raise
        return _report(refused(pasted.model, pasted.flags.refusal), None, as_json, markdown)
    inputs = [*map(str, read.files.paths), *_files_named(pasted), trace]
    if save is not None:
        require_target(Path(save), inputs)
    if pages := Pages.asked_in(options):
        pages.prepare(inputs, save)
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
    if pages:
        with progress_bar() as progress:
            pages.of_verdict(verdict, deployment, {**options, "progress": progress})
    status = _report(verdict, replay, as_json, markdown)
    if pages and not (as_json or markdown):
        pages.announce()
    return status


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
    flags = shlex.join(pasted.flags.argv) or "no flags"
    about = f"{pasted.model} under vLLM {pasted.version}: {flags}"
    if left_out := "; ".join(entry.what for entry in verdict.result.unchecked):
        about += f". It covers only a part of that deployment, and leaves out {left_out}"
    with writing():
        write_scenario(Path(path), {**verdict.scenario, "description": about})
        if verdict.scenario.get("workload", {}).get("trace") == STDIN:
            shared.note(f"{path} does not hold the piped trace: pipe it in again, or give --trace")
        if verdict.result.status != Status.UNCHECKED:
            return f"{shared.program_name()} run {shlex.quote(path)}"
        shared.note(f"{path} holds only the part that was checked, so a run of it says no more")
    return None


def _report(verdict: CheckResult, replay: str | None, as_json: bool, markdown: bool) -> int:
    if as_json:
        shared.print_json(verdict.to_json())
    elif markdown:
        print(verdict_markdown(verdict, shared.typed_command()))
    else:
        print_verdict(open_console(), verdict, replay)
    return verdict.result.exit_status
