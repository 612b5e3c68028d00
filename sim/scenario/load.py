"""From a name or a path to a validated Scenario."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sim.core.errors import InputError, excerpt, suggest
from sim.scenario.bundled import bundled_scenarios
from sim.scenario.document import read_document, stream_head, stream_lines
from sim.scenario.overrides import assign, merge
from sim.scenario.rules import BadValue, table
from sim.scenario.schema import FORMAT_VERSION, Expect, Scenario

# A recording is a scenario too. These keys say what an engine did with it, and a run ignores them.
_RECORDED = ("vllm", "derived", "steps", "end")
_LOADER_KEYS = ("version", "fix", *_RECORDED)


def load(
    source: str | os.PathLike[str],
    *,
    fixed: bool = False,
    settings: Mapping[str, Any] | None = None,
    trace: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    seed: int | None = None,
) -> Scenario:
    """Load a bundled scenario by name, or a TOML or JSON file.

    `fixed` applies the file's `[fix]`. `settings` then maps dotted keys to new values, and `trace`
    replaces the requests. After either of those two, the run is expected to be clean.
    Raises `InputError`, naming the file, the key and the cause.
    """
    path = _locate(source)
    document = stream_head(path)
    if document is None:
        document = read_document(path)
    else:
        document |= {"requests": [*_listed(document), *_streamed_requests(path)], "steps": []}
    return interpret(
        document, path, fixed=fixed, settings=settings, trace=trace, limit=limit, seed=seed
    )


def interpret(
    document: dict[str, Any],
    path: Path,
    *,
    fixed: bool = False,
    settings: Mapping[str, Any] | None = None,
    trace: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    seed: int | None = None,
) -> Scenario:
    """As `load`, for a file that is already read."""
    document, scenario = _validated(document, path, fixed)
    changes = dict(settings or {})
    if trace is not None:
        document = assign({**document, "requests": []}, "workload.synthetic", None)
        changes["workload.trace"] = os.fspath(trace)
    expect_clean = bool(changes)
    for name, value in (("workload.limit", limit), ("seed", seed)):
        if value is not None:
            changes[name] = value
    try:
        for name, value in changes.items():
            if name.partition(".")[0] in _LOADER_KEYS:
                raise BadValue("only the file itself can give this key", name)
            document = assign(document, name, value)
        if changes:
            scenario = parse(document)
    except BadValue as bad:
        raise InputError(f"{path}, as overridden: {bad.key}: {bad.cause}") from None
    if scenario.workload.trace and "workload.trace" not in changes:
        beside_file = str(path.parent / scenario.workload.trace)
        scenario = replace(scenario, workload=replace(scenario.workload, trace=beside_file))
    expect = Expect() if expect_clean else scenario.expect
    name, recorded = scenario.name or path.stem, "steps" in document
    return replace(scenario, name=name, expect=expect, path=str(path), recorded=recorded)


def parse(document: Mapping[str, Any]) -> Scenario:
    """Validate a scenario's keys. Raises `BadValue`."""
    scenario: Scenario = table(Scenario, _LOADER_KEYS)(dict(document))
    return scenario


def _locate(source: str | os.PathLike[str]) -> Path:
    bundled = bundled_scenarios()
    if isinstance(source, str) and source in bundled:
        return bundled[source]
    path = Path(source)
    if os.path.lexists(path):
        return path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"{path}: no such file")
    raise InputError(f"{path}: no such file or bundled scenario; {suggest(str(path), bundled)}")


def _listed(entry: dict[str, Any]) -> list[Any]:
    requests = entry.get("requests", [])
    return requests if isinstance(requests, list) else [requests]


def _streamed_requests(path: Path) -> list[Any]:
    return [
        {**request, "arrival": line.get("step")} if isinstance(request, dict) else request
        for _, line in stream_lines(path)
        for request in _listed(line)
    ]


def _validated(
    document: dict[str, Any], path: Path, fixed: bool
) -> tuple[dict[str, Any], Scenario]:
    """The file's keys, with or without its fix. Both forms must be valid, whichever is run."""
    version = document.get("version", FORMAT_VERSION)
    if isinstance(version, bool) or version != FORMAT_VERSION:
        raise InputError(
            f"{path}: version: this kvsan reads version {FORMAT_VERSION}, not {excerpt(version)}"
        )
    try:
        scenario = parse(document)
    except BadValue as bad:
        raise InputError(f"{path}: {bad.key}: {bad.cause}") from None
    fix = document.get("fix")
    if fix is None:
        if fixed:
            raise InputError(f"{path}: fix: the scenario has no [fix] table to apply")
        return document, scenario
    if not isinstance(fix, dict):
        raise InputError(f"{path}: fix: expected a table, not {excerpt(fix)}")
    try:
        mended: dict[str, Any] = merge({**document, "expect": {}}, fix)
        twin = parse(mended)
    except BadValue as bad:
        raise InputError(f"{path}: fix.{bad.key}: {bad.cause}") from None
    return (mended, twin) if fixed else (document, scenario)
