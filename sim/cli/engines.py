"""The `engines` command lists, fetches and removes the releases in kvsan's cache."""

import shutil
from pathlib import Path
from typing import Any

import click

from sim.cache import cache_folder
from sim.cli import shared
from sim.report.console import progress_bar
from sim.report.facts import in_bytes
from sim.search.runner import REAL_ENGINES, VLLM, real_engine

_RELEASES = {name: real_engine(name).project.releases for name in REAL_ENGINES}
_engine_option = shared.choice("--engine", list(REAL_ENGINES), "Whose releases they are.")


@click.group(invoke_without_command=True)
@shared.json_option
@click.pass_context
def engines(context: click.Context, as_json: bool) -> int | None:
    """List the releases of vLLM and SGLang that kvsan has fetched."""
    if context.invoked_subcommand:
        return None
    rows: list[dict[str, Any]] = [
        {"engine": name, "version": version, "path": str(path), "bytes": _size(path)}
        for name, releases in _RELEASES.items()
        for version, path in releases.cached().items()
    ]
    lines = [
        (
            f"{_RELEASES[row['engine']].title} {row['version']}",
            f"{in_bytes(row['bytes'])} in {row['path']}",
        )
        for row in rows
    ]
    found = {name: releases.installed() for name, releases in _RELEASES.items()}
    for name in filter(found.get, found):
        lines.append((f"{_RELEASES[name].title} {found[name]}", "installed for this Python"))
    empty = "no release is cached; --vllm-version V fetches one"
    shared.report(as_json, {"engines": rows, "installed": found[VLLM]}, lines or [empty])
    return 0


@engines.command()
@click.argument("versions", nargs=-1, required=True)
@_engine_option
def fetch(versions: tuple[str, ...], engine: str) -> int:
    """Install these releases now, for a later run with no network."""
    releases = _RELEASES[engine]
    with progress_bar() as progress:
        for version in map(releases.spelled_out, versions):
            releases.fetch(version, progress)
    return 0


@engines.command()
@click.argument("versions", nargs=-1)
@shared.option("--all", "Remove every release, and the answers that kvsan has kept.")
@_engine_option
def remove(versions: tuple[str, ...], engine: str, **options: bool) -> int:
    """Remove these releases from the cache."""
    if bool(versions) == options["all"]:
        raise click.UsageError("name the versions to remove, or give --all")
    for releases in _RELEASES.values() if options["all"] else [_RELEASES[engine]]:
        for version in [*map(releases.spelled_out, versions)] or releases.cached():
            releases.remove(version)
    if options["all"]:
        for name in ("answers", "python", "vllm"):
            shutil.rmtree(cache_folder(name), ignore_errors=True)
    return 0


def _size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*"))
