"""The commands share these options, and these ways of printing."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from pathlib import Path
from typing import Any

import click
from click import IntRange

from sim.cli.outputs import write_errors
from sim.config.limits import MAX_REQUESTS
from sim.config.overrides import parse_setting
from sim.errors import InputError
from sim.faults.plugins import load_plugin
from sim.replay.device import DEVICES, KERNELS
from sim.report.console import Report, printable, progress_bar, show
from sim.search.runner import (
    BUILTIN,
    OWN_ENGINES,
    SGLANG,
    VLLM,
    Progress,
    engine_named,
    real_engine,
    with_connector,
)

JSON_VERSION = 1
MAX_JOBS = 1024
_OVERRIDES = ("fixed", "variant", "settings", "trace", "limit", "seed")

Option = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*options: Option) -> Option:
    """Combine several options into one decorator. Help lists them in this order."""
    return lambda command: reduce(lambda inner, outer: outer(inner), options[::-1], command)


def option(usage: str, about: str, kind: Any = None, **more: Any) -> Option:
    """Declare an option as the help shows it: "--out FILE" takes a value, and "--fixed" none."""
    flag, _, value = usage.partition(" ")
    takes = {"metavar": value, "type": kind} if value else {"is_flag": True}
    return click.option(flag, help=about, **takes, **more)


def choice(flag: str, choices: Sequence[str], about: str) -> Option:
    """The first choice is the default."""
    return click.option(flag, type=click.Choice(choices), default=choices[0], help=about)


def _with_the_engines_options(command: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(command)
    def joined(
        *,
        engine: str,
        kv_transfer_config: str | None,
        vllm_version: str | None,
        sglang_version: str | None,
        checkout: str | None,
        **options: Any,
    ) -> Any:
        source = click.get_current_context().get_parameter_source("engine")
        is_vllms = options.get("diff") or options.get("kernels") == VLLM
        if source == click.core.ParameterSource.DEFAULT:
            implied = VLLM if (vllm_version or checkout) and not is_vllms else engine
            implied = (checkout and not vllm_version and engine_in(checkout)) or implied
            engine = SGLANG if sglang_version else implied
        project = engine_named(engine).project or (engine_named(VLLM).project if is_vllms else None)
        versions = {VLLM: vllm_version, SGLANG: sglang_version}
        for name in filter(versions.get, versions):
            if not project or project.package != name:
                raise InputError(f"--{name}-version has no use with --engine {engine}")
        if checkout and not project:
            raise InputError(f"--checkout has no use with --engine {engine}")
        if project and ((version := versions.get(project.package)) or checkout):
            use_code(version, checkout, project.package)
        return command(engine=with_connector(engine, kv_transfer_config), **options)

    return joined


def engine_in(*folders: str) -> str | None:
    """Return sglang if one of these is its checkout, so that --engine may be left out."""
    from sim.engines.real import checkouts  # Other runs start sooner without it.

    project = real_engine(SGLANG).project
    is_named = any(checkouts.source_named(project, folder) for folder in folders)
    return SGLANG if is_named else None


def use_code(version: str | None, folder: str | None, engine: str = VLLM) -> None:
    """Judge this release or checkout until the command ends."""
    from sim.engines.real import checkouts  # Other runs start sooner without it.

    with progress_bar() as progress:
        code = checkouts.in_force(real_engine(engine).project, folder, version, progress)
        click.get_current_context().with_resource(code)


class _Seconds(click.FloatRange):
    def convert(self, value: Any, option: click.Parameter | None, context: Any) -> Any:
        seconds = super().convert(value, option, context)
        return seconds if seconds == seconds else self.fail("nan is no duration", option, context)


SECONDS = _Seconds(0, 10**9, min_open=True)

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."
)
set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda context, option, given: dict(map(parse_setting, given)),
    help="Override a key, as in config.groups.0.dtype=bf16. May be repeated.",
)
plugin_option = option(
    "--plugin FILE",
    "Run a Python file that adds policies with @sim.policy. May be repeated.",
    multiple=True,
    callback=lambda context, option, paths: list(map(load_plugin, paths)),
    expose_value=False,
)
checkout_option = option(
    "--checkout FOLDER[@REV]", "Judge this source tree, or a git revision of it. Nothing is built."
)
connector_option = option(
    "--kv-transfer-config JSON", "Load this KV connector, as vLLM's own option does."
)
jobs_option = option(
    "--jobs N", "Local processes. The default is one for each core.", IntRange(1, MAX_JOBS)
)
engine_option = together(
    option(
        "--engine NAME",
        f"One of {', '.join(OWN_ENGINES)}, or another package's. vllm runs vLLM's own scheduler "
        "and worker, vllm-scheduler the first alone, and sglang SGLang's scheduler.",
        default=BUILTIN,
    ),
    option(
        "--vllm-version V", "Judge this release, and fetch it if need be. Implies --engine vllm."
    ),
    option("--sglang-version V", "The same for SGLang. Implies --engine sglang."),
    checkout_option,
    connector_option,
    _with_the_engines_options,
)
device_option = choice(
    "--device", DEVICES, "Where the cross-check runs. auto takes a GPU if there is one."
)
kernels_option = choice(
    "--kernels",
    KERNELS,
    "vllm cross-checks on the installed vLLM's own write and attention kernels.",
)
cross_check_option = option("--cross-check", "Confirm the result on Triton kernels.")
patch_options = together(
    option("--fixed", "Apply the scenario's [fix]."),
    option("--variant NAME", "Apply one of the scenario's [variants]."),
)
workload_options = together(
    option("--trace FILE", "Take the requests from a trace; - is stdin."),
    option("--limit N", "Only N requests.", IntRange(1, MAX_REQUESTS)),
    option("--seed N", "Seed traffic, drafts and the cross-check.", int),
)
search_options = together(
    engine_option,
    set_option,
    plugin_option,
    jobs_option,
    option("--cluster ADDRESS", "Run on a Ray cluster: HOST:PORT, or auto."),
    json_option,
)


def take_overrides(options: dict[str, Any]) -> dict[str, Any]:
    """Take those of a command's options out that are meant for `sim.load`."""
    return {name: options.pop(name) for name in _OVERRIDES if name in options}


def stage(bar: Progress | None, name: str) -> Callable[[int, int], None]:
    """Return a function that reports the progress of one stage, on the bar if there is one."""
    return partial(bar, name) if bar else lambda done, total: None


def report(as_json: bool, document: dict[str, Any], for_people: Report) -> None:
    if as_json:
        print_json({"version": JSON_VERSION, **document})
    else:
        show(for_people)


def print_json(document: dict[str, Any]) -> None:
    failed = {"error": "; ".join(errors)} if (errors := write_errors()) else {}
    print(json.dumps(failed | document, indent=2))


def note(text: str) -> None:
    click.echo(f"note: {printable(text)}", err=True)


def program_name() -> str:
    return "kvsan" if Path(sys.argv[0]).stem == "kvsan" else "python -m sim"


def program_as_run() -> str:
    """Name this very program, by its path if the shell would find another or none."""
    name, *rest = program_name().split()
    own = os.path.abspath(sys.executable if rest else sys.argv[0])
    is_found = os.path.dirname(shutil.which(name) or "") == os.path.dirname(own)
    return shlex.join([name if is_found else own, *rest])


def program_to_share() -> str:
    """Put the PYTHONPATH before it that another shell needs to judge the same vLLM."""
    given, path = click.get_current_context().params, os.environ.get("PYTHONPATH")
    if path and (given.get("engine", BUILTIN) != BUILTIN or given.get("diff")):
        return f"PYTHONPATH={shlex.quote(path)} {program_name()}"
    return program_name()
