"""`check`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sim.cli import shared
from sim.cli.pages import Pages, page_options
from sim.core.atomic import require_target
from sim.core.errors import InputError
from sim.core.textfile import STDIN
from sim.design.devices import DEVICES
from sim.planning.versions import DEFAULT_VERSION
from sim.report.console import open_console, progress_bar
from sim.scenario.limits import MAX_REQUESTS

_NO_SET = (
    "check has no --set, so check with --save FILE and no --trace, and then: "
    "run FILE --trace TRACE --set config.num_blocks=BLOCKS --set workload.KEY=VALUE"
)


class _Check(click.Command):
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
    "--vllm-version", metavar="V", help=f"By default {DEFAULT_VERSION}, or an image's tag."
)
@click.option("--trace", metavar="FILE", help="Also replay this trace on the whole pool.")
@click.option("--limit", type=click.IntRange(1, MAX_REQUESTS), metavar="N", help="Only N of it.")
@click.option("--save", metavar="FILE", help="Write the scenario that gives this verdict.")
@click.option("--cross-check", is_flag=True, help="Confirm the result on Triton kernels.")
@shared.device_option
@shared.json_option
@shared.format_option
@page_options
def check(model: str, flags: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Judge MODEL under the flags of `vllm serve`.

    MODEL is a config.json, its folder, or a Hugging Face id.
    """
    from sim.check.deployment import Deployment
    from sim.check.pasted import read_pasted
    from sim.check.verdict import judge
    from sim.planning.plan import read_model
    from sim.report.deployment import print_verdict
    from sim.report.markdown import verdict_markdown
    from sim.scenario.write import write_scenario

    markdown = shared.wants_markdown(options, as_json)
    save, gpu, version = options.pop("save"), options.pop("gpu"), options.pop("vllm_version")
    model, parsed, version, notes = read_pasted(model, flags, version)
    options["trace"] = STDIN if options["trace"] == "-" else options["trace"]
    if options["limit"] and not options["trace"]:
        raise InputError("--limit counts the requests of a --trace, and none is given")
    if save is not None:
        require_target(Path(save), [model, f"{model}/config.json", options["trace"]])
    if pages := Pages.asked_in(options):
        pages.prepare([model, f"{model}/config.json", options["trace"]], save)
    deployment = Deployment(read_model(model), parsed, gpu, version)
    with progress_bar() as progress:
        try:
            verdict = judge(deployment, model, progress=progress, **options)
        except InputError as error:
            if options["trace"] and " workload." in str(error).replace("(", " "):
                raise InputError(f"{error}; {_NO_SET}") from None
            raise
    verdict, replay = replace(verdict, notes=(*notes, *verdict.notes)), None
    if save and verdict.scenario:
        about = f"{model} under vLLM {version}: {shlex.join(parsed.argv) or 'no flags'}"
        write_scenario(Path(save), {**verdict.scenario, "description": about})
        replay = f"{shared.program_name()} run {shlex.quote(save)}"
        if verdict.scenario.get("workload", {}).get("trace") == STDIN:
            shared.note(f"{save} does not hold the piped trace: pipe it in again, or give --trace")
    elif save:
        shared.note("vLLM would not start, so there is no scenario to save")
    if pages:
        with progress_bar() as progress:
            pages.of_verdict(verdict, deployment, {**options, "progress": progress})
    if as_json:
        shared.print_json(verdict.to_json())
    elif markdown:
        print(verdict_markdown(verdict, shared.typed_command()))
    else:
        print_verdict(open_console(), verdict, replay)
        if pages:
            pages.announce()
    return verdict.result.exit_status
