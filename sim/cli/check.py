"""The `check` command judges a model under the flags of `vllm serve` or `sglang serve`."""

import os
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
from sim.engines.planning.asking import files_named
from sim.engines.planning.command_line import without_secrets
from sim.engines.planning.source import find_model, is_hub_id
from sim.engines.sglang.planning import memory as sglang_memory
from sim.engines.vllm.planning import memory as vllm_memory
from sim.engines.vllm.project import PROJECT
from sim.errors import InputError
from sim.report.console import progress_bar
from sim.report.deployment import headlines, verdict_markdown, verdict_report
from sim.search.check import remedies
from sim.search.check.concluding import ReplayError
from sim.search.check.deployment import Deployment
from sim.search.check.examine import examine
from sim.search.check.options import CheckOptions
from sim.search.check.pasted import read_pasted
from sim.search.check.sglang.deployment import SglangDeployment
from sim.search.check.verdict import CheckResult
from sim.search.check.vllm.deployment import VllmDeployment
from sim.search.failures import replay_arguments
from sim.search.runner import SGLANG, Options, real_engine
from sim.status import Status
from sim.textfile import STDIN

_NO_SET = (
    "check has no --set. If the trace needs a key of [workload], check with --save FILE and no "
    "--trace, and then: run FILE --engine {} --trace TRACE --set config.num_blocks=BLOCKS "
    "--set workload.KEY=VALUE"
)


class _Check(click.Command):
    """This command answers an unknown option by saying where the server's flags go."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        try:
            return super().parse_args(context, arguments)
        except click.NoSuchOption as error:
            advice = "If it is one of the server's, those go after two dashes: check MODEL -- FLAGS"
            raise click.UsageError(f"{error.format_message()}\n{advice}", context) from None


@click.command(cls=_Check)
@click.argument("model")
@click.argument("flags", nargs=-1, type=click.UNPROCESSED, metavar="[-- SERVER_FLAGS...]")
@click.option(
    "--gpu",
    type=click.Choice(list(DEVICES), case_sensitive=False),
    help="It decides the backends, the pool and some sizes. Without it, an H100's are assumed.",
)
@option(
    "--vllm-version V",
    "It is fetched if need be. By default the command's, or the installed one, or else "
    f"{PROJECT.releases.tested[-1]}.",
)
@option("--sglang-version V", "The same for SGLang. With it, the flags are SGLang's.")
@shared.checkout_option
@option("--log FILE", "Take the memory for the cache from this log of a start-up.")
@option(
    "--trust-remote-code", "Let the engine run the model's own code, if its flags ask for that too."
)
@option("--no-remedies", "Do not look for a remedy, which may fetch later releases.")
@option("--trace FILE", "Also replay this trace on the whole pool.")
@option("--limit N", "Only N of it.", IntRange(1, MAX_REQUESTS))
@option("--save FILE", "Write the scenario that gives this verdict.")
@shared.cross_check_option
@shared.device_option
@shared.json_option
@form_options
def check(model: str, flags: tuple[str, ...], save: str | None, **options: Any) -> int:
    """Judge MODEL under the flags of `vllm serve` or `sglang serve`.

    MODEL is a config.json, its folder, or a Hugging Face id.
    """
    forms, limit, log = Forms(options), options.pop("limit"), options.pop("log")
    pasted = read_pasted(model, flags, options.pop("vllm_version"), options.pop("sglang_version"))
    is_sglang, releases = pasted.engine == SGLANG, real_engine(pasted.engine).project.releases
    read_log = (sglang_memory if is_sglang else vllm_memory).read_log
    trace = STDIN if (trace := options.pop("trace")) == "-" else trace
    if limit and not trace:
        raise InputError("--limit counts the requests of a --trace, and none is given")
    if checkout := options.pop("checkout"):
        shared.use_code(pasted.version, checkout, pasted.engine)
    deployment = (SglangDeployment if is_sglang else VllmDeployment)(
        pasted.model,
        pasted.command,
        options.pop("gpu"),
        None if checkout else pasted.version or releases.by_default(),
        options.pop("trust_remote_code"),
        read_log(Path(log)) if log else None,
    )
    named = [*map(str, files_named([*pasted.command.launcher, *pasted.command.words])), trace, log]
    forms.prepare([*_files_on_disk(pasted.model), *named], save)
    wants_remedies = not options.pop("no_remedies")
    with progress_bar() as progress:
        verdict = _judge(deployment, CheckOptions(trace, limit, progress, options), wants_remedies)
    forms.prepare([*(str(path) for one in verdict.models for path in one.paths), *named], save)
    verdict = replace(verdict, notes=(*pasted.notes, *verdict.notes))
    replay = _save(save, verdict, deployment) if save else None
    if forms.draws:
        from sim.report.page.deployments import describe, verdict_sides

        with progress_bar() as progress:
            sides = verdict_sides(verdict, deployment, Options(progress=progress, **options))
            forms.draw(sides[0], sides, describe(verdict, deployment), headlines(verdict))
    return _report(verdict, replay, forms)


def _files_on_disk(model: str | None) -> list[str]:
    """A model that cannot be read is told of before any release is fetched."""
    is_elsewhere = model is None or (is_hub_id(model) and not os.path.exists(model))
    return [] if is_elsewhere else [*map(str, find_model(model or "").paths)]


def _judge(deployment: Deployment, options: CheckOptions, wants_remedies: bool) -> CheckResult:
    try:
        verdict = examine(deployment, options)
    except ReplayError:
        if os.path.exists(options.trace or ""):
            shared.note(_NO_SET.format(deployment.engine))
        raise
    if not (verdict.is_faulty and wants_remedies):
        return verdict
    found = (search := remedies.Search(deployment, verdict, options)).remedies()
    return replace(verdict, remedies=found, notes=(*verdict.notes, *search.notes))


def _save(path: str, verdict: CheckResult, deployment: Deployment) -> str | None:
    """Save the verdict's scenario. Return the command that replays the verdict, if one does."""
    if verdict.scenario is None:
        shared.note(f"no scenario replays this verdict, so {path} is not written")
        return None
    if verdict.result.status == Status.UNCHECKED:
        shared.note(f"{path} is not written: a clean run of it would hide what is unchecked")
        return None
    release = f"{verdict.title} {verdict.answer.version}"
    about = f"{verdict.result.scenario} under {release}: {deployment.shown_flags}"
    if left_out := "; ".join(entry.what for entry in verdict.result.unchecked):
        about += f". It covers only a part of that deployment, and leaves out {left_out}"
    with writing(), deployment.in_force():
        write_scenario(Path(path), {**verdict.scenario, "description": about})
        if verdict.scenario.get("workload", {}).get("trace") == STDIN:
            shared.note(f"{path} does not hold the piped trace: pipe it in again, or give --trace")
        return f"{shared.program_name()} {replay_arguments(Path(path), verdict.engine)}"
    return None


def _report(verdict: CheckResult, replay: str | None, forms: Forms) -> int:
    if forms.as_json:
        shared.print_json(verdict.to_json())
    elif forms.markdown:
        print(verdict_markdown(verdict, without_secrets(command_to_share())))
    else:
        forms.show(verdict_report(verdict, replay))
    return verdict.result.exit_status
