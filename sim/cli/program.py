"""This module gathers the commands, and turns every error into a message and an exit status."""

import io
import os
import signal
import sys
from collections import UserDict
from dataclasses import asdict
from importlib import import_module
from typing import Any, NoReturn

import click

import sim
from sim.cli.outputs import write_errors
from sim.cli.shared import JSON_VERSION, print_json, program_name
from sim.errors import CannotCheck, InputError
from sim.report.console import printable
from sim.status import Exit, Status

COMMANDS = {
    "review": "review.review",
    "bisect": "bisection.bisect",
    "run": "replay.run",
    "audit": "replay.audit",
    "check": "check.check",
    "cross-check": "cross_check.cross_check",
    "fuzz": "fuzz.fuzz",
    "shrink": "shrink.shrink",
    "prove": "prove.prove",
    "sweep": "sweep.sweep",
    "engines": "engines.engines",
    "needle": "model.needle",
    "list": "catalogue.list_scenarios",
    "explain": "catalogue.explain",
}
"""For each command, this names its module in this package and its function."""


class _LazyCommands(UserDict[str, Any]):
    """A command is imported when it is looked up, so that none pays for another's imports."""

    def __getitem__(self, name: str) -> Any:
        module, function = self.data[name].split(".")
        return getattr(import_module(f"sim.cli.{module}"), function)


@click.group(
    commands=_LazyCommands(COMMANDS), context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(sim.__version__, message="kvsan %(version)s")
def cli() -> None:
    """kvsan: a sanitizer and simulator for the KV cache of LLM servers.

    \b
    Exit status: 0 all that was asked for was looked at, and holds;
    1 a finding or a refusal that the scenario does not expect;
    2 unchecked, or bad input; 3 kernels and simulator disagree.
    """


@cli.result_callback()
def _tell_write_errors(status: int | None) -> int:
    for message in write_errors():
        click.echo(f"error: {printable(message)}", err=True)
    return max(status or Exit.OK, Exit.UNCHECKED if write_errors() else Exit.OK)


def main(arguments: list[str] | None = None) -> NoReturn:
    if arguments is None:
        arguments = sys.argv[1:]
        _behave_like_a_unix_tool()
    try:
        status = cli.main(arguments, program_name(), standalone_mode=False, obj=arguments)
        sys.stdout.flush()
    except click.ClickException as error:
        if "--json" not in arguments:
            error.show()
            sys.exit(Exit.UNCHECKED)
        status = _fail(error.format_message(), arguments)
    except CannotCheck as error:
        verdict = {"status": Status.UNCHECKED, "unchecked": [asdict(error.unchecked)]}
        status = _fail(str(error), arguments, Status.UNCHECKED, verdict)
    except InputError as error:
        status = _fail(str(error), arguments)
    except MemoryError:
        status = _fail("out of memory; try fewer blocks, or --limit", arguments)
    except (click.Abort, KeyboardInterrupt):
        click.echo("interrupted", err=True)
        status = Exit.INTERRUPTED
    except OSError as error:
        # Python would try to flush standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _fail(f"cannot go on: {error}", [])
    sys.exit(int(status))


def _behave_like_a_unix_tool() -> None:
    if hasattr(signal, "SIGPIPE"):
        # click and rich would exit 1 on a closed pipe, and 1 means an unexpected outcome.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # A CI runner's timeout ends a command as Ctrl-C does: what was found is kept.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by >&-. The exit status still counts.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _fail(
    message: str, arguments: list[str], label: str = "error", keys: dict[str, Any] | None = None
) -> int:
    """Say why the command ends. Under --json, also print an object with these further `keys`."""
    click.echo(f"{label}: {printable(message)}", err=True)
    if "--json" in arguments:
        print_json({"version": JSON_VERSION, "error": message, **(keys or {})})
    return Exit.UNCHECKED
