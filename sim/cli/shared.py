"""The commands share these options, and these ways of printing a result."""

import json
import os
import shlex
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import click

from sim.cli.outputs import write_errors
from sim.config.limits import MAX_REQUESTS
from sim.config.overrides import parse_setting
from sim.errors import InputError
from sim.faults.plugins import load_plugin
from sim.replay.device import DEVICES, KERNELS
from sim.report.console import open_console, printable
from sim.result import Result
from sim.search.runner import ENGINES, Progress

JSON_VERSION = 1
MAX_JOBS = 1024
_REPORT_OPTIONS = ("--format", "--html", "--perfetto")

Command = Callable[..., int]


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Combine several options into one decorator. Help lists them in this order."""
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


def _load_plugins(context: click.Context, option: click.Parameter, paths: list[str]) -> None:
    for path in paths:
        load_plugin(path)


class _Seconds(click.FloatRange):
    def convert(self, value: Any, option: click.Parameter | None, context: Any) -> Any:
        seconds = super().convert(value, option, context)
        return seconds if seconds == seconds else self.fail("nan is no duration", option, context)


SECONDS = _Seconds(0, 10**9, min_open=True)

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."
)
format_option = click.option(
    "--format",
    type=click.Choice(["text", "markdown"]),
    default="text",
    help="markdown is for pasting into a pull request.",
)
set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda context, option, given: dict(map(parse_setting, given)),
    help="Override a key, as in config.groups.0.dtype=bf16. May be repeated.",
)
plugin_option = click.option(
    "--plugin",
    multiple=True,
    metavar="FILE",
    callback=_load_plugins,
    expose_value=False,
    help="Run a Python file that adds policies with @sim.policy. May be repeated.",
)
engine_option = click.option(
    "--engine",
    type=click.Choice(ENGINES),
    default="builtin",
    help="vllm drives the scheduler of the installed vLLM.",
)
device_option = click.option(
    "--device",
    type=click.Choice(DEVICES),
    default="auto",
    help="Where the cross-check runs. auto takes a GPU if there is one.",
)
kernels_option = click.option(
    "--kernels",
    type=click.Choice(KERNELS),
    default="kvsan",
    help="vllm cross-checks on the installed vLLM's own write and attention kernels.",
)
cross_check_option = click.option(
    "--cross-check", is_flag=True, help="Confirm the result on Triton kernels."
)
checking_options = _together(
    set_option,
    plugin_option,
    click.option("--keep-going", is_flag=True, help="Go on after the first faulty step."),
    cross_check_option,
    device_option,
    kernels_option,
    json_option,
)
patch_options = _together(
    click.option("--fixed", is_flag=True, help="Apply the scenario's [fix]."),
    click.option("--variant", metavar="NAME", help="Apply one of the scenario's [variants]."),
)
workload_options = _together(
    click.option("--trace", metavar="FILE", help="Take the requests from a trace; - is stdin."),
    click.option(
        "--limit", type=click.IntRange(1, MAX_REQUESTS), metavar="N", help="Only N requests."
    ),
    click.option("--seed", type=int, metavar="N", help="Seed traffic, drafts and the cross-check."),
)
worker_options = _together(
    click.option(
        "--jobs",
        type=click.IntRange(1, MAX_JOBS),
        metavar="N",
        help="Local processes. The default is one for each core.",
    ),
    click.option("--cluster", metavar="ADDRESS", help="Run on a Ray cluster: HOST:PORT, or auto."),
)


def stage(bar: Progress | None, name: str) -> Callable[[int, int], None]:
    """Return a function that reports the progress of one stage, on the bar if there is one."""
    return partial(bar, name) if bar else lambda done, total: None


def wants_markdown(options: dict[str, Any], as_json: bool) -> bool:
    """Take --format out of a command's options, and tell whether it asks for Markdown."""
    markdown: bool = options.pop("format") == "markdown"
    if markdown and as_json:
        raise InputError("give --json or --format markdown, not both")
    return markdown


def report(
    result: Result, as_json: bool, markdown: bool = False, scenario_path: str | None = None
) -> int:
    """Print a result and return its exit status. Only the form that is asked for is imported."""
    if click.get_current_context().params["device"] != "auto" and not result.cross_check:
        note("no kernel ran: --device says only where --cross-check would")
    if as_json:
        print_json(result.to_json())
    elif markdown:
        from sim.report.markdown import result_markdown

        print(result_markdown(result, command_to_share(), scenario_path))
    else:
        from sim.report.terminal import print_result

        print_result(open_console(), result, command_to_share())
    return result.exit_status


def note(text: str) -> None:
    click.echo(f"note: {printable(text)}", err=True)


def typed_command() -> str:
    """Return the command that was typed, less the options that only choose a form of report."""
    typed, kept = iter(click.get_current_context().obj), []
    for word in typed:
        if word == "--":
            kept += [word, *typed]
        elif word in _REPORT_OPTIONS:
            next(typed, None)
        elif word.partition("=")[0] not in _REPORT_OPTIONS:
            kept.append(word)
    return f"{program_name()} {shlex.join(kept)}"


def command_to_share() -> str:
    return _environment() + typed_command()


def program_to_share() -> str:
    return _environment() + program_name()


def _environment() -> str:
    """Return the setting of PYTHONPATH that another shell needs to judge the same vLLM."""
    given, path = click.get_current_context().params, os.environ.get("PYTHONPATH")
    judges_vllm = "vllm" in (given.get("engine"), given.get("diff"))
    return f"PYTHONPATH={shlex.quote(path)} " if path and judges_vllm else ""


def print_json(document: dict[str, Any]) -> None:
    failed = {"error": "; ".join(errors)} if (errors := write_errors()) else {}
    print(json.dumps(failed | document, indent=2))


def program_name() -> str:
    return "kvsan" if Path(sys.argv[0]).stem == "kvsan" else "python -m sim"
