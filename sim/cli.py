"""The command line. `kvsan` and `python -m sim` are the same program."""

import io
import json
import os
import shlex
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click

import sim
from sim.core.errors import InputError, excerpt, suggest
from sim.crosscheck.device import DEVICES
from sim.report.console import open_console, printable, progress_bar, styled
from sim.report.kinds import EXPLANATIONS
from sim.report.terminal import print_field, print_result
from sim.runner import ENGINES
from sim.scenario.bundled import bundled_scenarios
from sim.scenario.overrides import parse_setting
from sim.scenario.schema import MAX_REQUESTS

AS_EXPECTED, NOT_AS_EXPECTED, BAD_INPUT, DISAGREE = range(4)
INTERRUPTED = 130
JSON_VERSION = 1

_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(sim.__version__, message="kvsan %(version)s")
def cli() -> None:
    """kvsan: a sanitizer and simulator for the KV cache of LLM servers.

    \b
    Exit status: 0 the outcome is the expected one, 1 it is not,
    2 bad input or the run could not be made, 3 kernels and simulator disagree.
    """


def _checking_options(command: Callable[..., int]) -> Callable[..., int]:
    """What `run` and `audit` share."""
    options = [
        click.option(
            "--set",
            "settings",
            multiple=True,
            metavar="KEY=VALUE",
            callback=lambda context, option, given: dict(map(parse_setting, given)),
            help="Override a key, as in config.groups.0.dtype=bf16. May be repeated.",
        ),
        click.option("--keep-going", is_flag=True, help="Go on after the first faulty step."),
        click.option("--cross-check", is_flag=True, help="Confirm the result on Triton kernels."),
        click.option(
            "--device",
            type=click.Choice(DEVICES),
            default="auto",
            help="Where the cross-check runs. auto takes a GPU if there is one.",
        ),
        _json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@cli.command()
@click.argument("scenario")
@click.option("--fixed", is_flag=True, help="Apply the scenario's [fix].")
@click.option("--trace", metavar="FILE", help="Take the requests from an Azure or Mooncake trace.")
@click.option("--limit", type=click.IntRange(1, MAX_REQUESTS), metavar="N", help="Only N requests.")
@click.option("--seed", type=int, metavar="N", help="Seed traffic, drafts and the cross-check.")
@click.option(
    "--engine",
    type=click.Choice(ENGINES),
    default="builtin",
    help="vllm drives the scheduler of the installed vLLM.",
)
@click.option(
    "--diff",
    type=click.Choice(ENGINES[1:]),
    help="Also show the first step at which the two engines differ.",
)
@click.option("--record", metavar="FILE", help="Write the steps to FILE.json, or FILE.jsonl.")
@_checking_options
def run(scenario: str, as_json: bool, **options: Any) -> int:
    """Run SCENARIO, a bundled name or a TOML or JSON file, under the sanitizer."""
    overrides = {
        name: options.pop(name) for name in ("fixed", "settings", "trace", "limit", "seed")
    }
    loaded = sim.load(scenario, **overrides)
    with progress_bar() as progress:
        result = sim.run(loaded, progress=progress, **options)
    if options["record"] and result.refusal:
        click.echo("note: a refused run has no steps, so nothing was recorded", err=True)
    return _report(result, as_json)


@cli.command()
@click.argument("recording")
@_checking_options
def audit(recording: str, as_json: bool, **options: Any) -> int:
    """Check the steps of RECORDING, from any engine, without scheduling anything."""
    with progress_bar() as progress:
        result = sim.audit(recording, progress=progress, **options)
    return _report(result, as_json)


@cli.command("list")
@_json_option
def list_scenarios(as_json: bool) -> None:
    """List the bundled scenarios."""
    entries = _catalogue()
    if as_json:
        _print_json({"version": JSON_VERSION, "scenarios": entries})
        return
    console, width = open_console(), max(len(entry["name"]) for entry in entries) + 2
    for entry in entries:
        about = styled(entry["description"], "", f" Expect: {entry['expected']}.", "dim")
        print_field(console, entry["name"], about, width)


@cli.command()
@click.argument("kind")
@_json_option
def explain(kind: str, as_json: bool) -> None:
    """Explain a KIND of finding, such as stale-page."""
    if kind not in EXPLANATIONS:
        raise InputError(f"unknown kind of finding {excerpt(kind)}; {suggest(kind, EXPLANATIONS)}")
    entry = EXPLANATIONS[kind]
    examples = [found["name"] for found in _catalogue() if found["expected"] == kind]
    if as_json:
        _print_json(
            {"version": JSON_VERSION, "kind": kind, **entry._asdict(), "examples": examples}
        )
        return
    console = open_console()
    console.print(styled(kind, "bold", f": {entry.meaning}"), end="\n\n", soft_wrap=True)
    print_field(console, "cause", styled(entry.cause))
    print_field(console, "remedy", styled(entry.remedy))
    for name in examples:
        print_field(console, "try", styled(f"{_program()} run {name} --cross-check"))
    if not entry.checked:
        print_field(console, "note", styled("kvsan does not check for this kind."))


def main(arguments: list[str] | None = None) -> NoReturn:
    if arguments is None:
        arguments = sys.argv[1:]
        _behave_like_a_unix_tool()
    try:
        status = cli.main(arguments, _program(), standalone_mode=False, obj=arguments)
        sys.stdout.flush()
    except click.ClickException as error:
        if "--json" not in arguments:
            error.show()
            sys.exit(BAD_INPUT)
        status = _fail(error.format_message(), arguments)
    except InputError as error:
        status = _fail(str(error), arguments)
    except MemoryError:
        status = _fail("out of memory; try fewer blocks, or --limit", arguments)
    except (click.Abort, KeyboardInterrupt):
        click.echo("interrupted", err=True)
        status = INTERRUPTED
    except OSError as error:
        # Python would try to flush standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _fail(f"cannot go on: {error}", [])
    sys.exit(status or AS_EXPECTED)


def _report(result: sim.Result, as_json: bool) -> int:
    if as_json:
        _print_json(result.to_json())
    else:
        command = f"{_program()} {shlex.join(click.get_current_context().obj)}"
        print_result(open_console(), result, command)
    if result.cross_check and result.cross_check.verdict == "disagree":
        return DISAGREE
    return AS_EXPECTED if result.as_expected else NOT_AS_EXPECTED


def _behave_like_a_unix_tool() -> None:
    if hasattr(signal, "SIGPIPE"):
        # click and rich would exit 1 on a closed pipe, and 1 means an unexpected outcome.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _fail(message: str, arguments: list[str]) -> int:
    click.echo(f"error: {printable(message)}", err=True)
    if "--json" in arguments:
        _print_json({"version": JSON_VERSION, "error": message})
    return BAD_INPUT


def _catalogue() -> list[dict[str, str]]:
    scenarios = {path: sim.load(name) for name, path in bundled_scenarios().items()}
    return [
        {
            "name": scenario.name,
            "description": scenario.description,
            "expected": scenario.expect.outcome,
            "path": str(path),
        }
        for path, scenario in scenarios.items()
    ]


def _print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2))


def _program() -> str:
    return "kvsan" if Path(sys.argv[0]).stem == "kvsan" else "python -m sim"
