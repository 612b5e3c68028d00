"""Load a validated Scenario from a name or a path."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sim.config.bundled import bundled_scenarios
from sim.config.design_table import without_overridden
from sim.config.document import read_document, stream_head, stream_lines
from sim.config.overrides import assign, merge
from sim.config.rules import BadValue, table, within
from sim.config.schema import FORMAT_VERSION, Expect, Scenario
from sim.errors import InputError, excerpt, suggest
from sim.textfile import STDIN

MAX_VARIANTS = 16

Document = dict[str, Any]

# A recording is a scenario too. These keys say what an engine did with it, and a run ignores them.
_RECORDED = ("vllm", "derived", "steps", "end")
_LOADER_KEYS = ("version", "fix", "variants", *_RECORDED)
_read_scenario = table(Scenario, _LOADER_KEYS)


def load(
    source: str | os.PathLike[str],
    *,
    fixed: bool = False,
    variant: str | None = None,
    settings: Mapping[str, Any] | None = None,
    trace: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    seed: int | None = None,
) -> Scenario:
    """Load a bundled scenario by name, or a TOML or JSON file.

    `fixed` applies the file's `[fix]`, and `variant` one of its `[variants]`. `settings` then maps
    dotted keys to new values, and `trace` replaces the requests. After either of those two, the run
    is expected to be clean.
    Raises `InputError`, naming the file, the key and the cause.
    """
    path = _locate(source)
    document = stream_head(path)
    if document is None:
        document = read_document(path)
    else:
        document |= {"requests": [*_listed(document), *_streamed_requests(path)], "steps": []}
    options: dict[str, Any] = {"settings": settings, "trace": trace, "limit": limit, "seed": seed}
    return interpret(document, path, fixed=fixed, variant=variant, **options)


def interpret(
    document: Document,
    path: Path,
    *,
    fixed: bool = False,
    variant: str | None = None,
    settings: Mapping[str, Any] | None = None,
    trace: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    seed: int | None = None,
) -> Scenario:
    """Do as `load` does, for a file that is already read."""
    try:
        document, scenario = _validated(document, fixed, variant)
    except BadValue as bad:
        raise InputError(f"{path}: {bad.key}: {bad.cause}") from bad
    changes = dict(settings or {})
    if "design.preset" in changes:
        document = {**document, "design": {}}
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
        raise InputError(f"{path}, as overridden: {bad.key}: {bad.cause}") from bad
    source = scenario.workload.trace
    if source == "-":
        source = STDIN
    elif source and "workload.trace" not in changes:
        source = str(path.parent / source)
    recorded = "steps" in document
    return replace(
        scenario,
        name=scenario.name or path.stem,
        workload=replace(scenario.workload, trace=source),
        # A recording is evidence of what an engine did, so no finding in it is expected.
        expect=Expect() if expect_clean or recorded else scenario.expect,
        path=str(path),
        recorded=recorded,
        settings=dict(settings or {}),
        variants=tuple(document.get("variants", ())),
    )


def parse(document: Mapping[str, Any]) -> Scenario:
    """Validate a scenario's keys. Raises `BadValue`."""
    return _read_scenario(dict(document))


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


def _listed(entry: Document) -> list[Any]:
    requests = entry.get("requests", [])
    return requests if isinstance(requests, list) else [requests]


def _streamed_requests(path: Path) -> list[Any]:
    return [
        {**request, "arrival": line.get("step")} if isinstance(request, dict) else request
        for _, line in stream_lines(path)
        for request in _listed(line)
    ]


def _validated(document: Document, fixed: bool, variant: str | None) -> tuple[Document, Scenario]:
    """Apply the patches that are asked for. Every patch must be valid, whichever is run."""
    version = document.get("version", FORMAT_VERSION)
    if isinstance(version, bool) or version != FORMAT_VERSION:
        cause = f"this kvsan reads version {FORMAT_VERSION}, not {excerpt(version)}"
        raise BadValue(cause + "; write numbers without quotes" * (type(version) is str), "version")
    scenario, variants = parse(document), document.get("variants", {})
    if not isinstance(variants, dict) or len(variants) > MAX_VARIANTS:
        raise BadValue(f"expected a table of at most {MAX_VARIANTS} tables", "variants")
    patches = {f"variants.{name}": patch for name, patch in variants.items()}
    if document.get("fix") is not None:
        patches["fix"] = document["fix"]
    elif fixed:
        raise BadValue("the scenario has no [fix] table to apply", "fix")
    if variant is not None and variant not in variants:
        advice = suggest(variant, variants) if variants else "the scenario has none"
        raise BadValue(f"no variant {excerpt(variant)}; {advice}", "variants")
    for name, patch in patches.items():
        within(name, _patched, document, patch)
    for name in ["fix"] * fixed + [f"variants.{variant}"] * (variant is not None):
        document, scenario = within(name, _patched, document, patches[name])
    return document, scenario


def _patched(document: Document, patch: Any) -> tuple[Document, Scenario]:
    if not isinstance(patch, dict):
        raise BadValue(f"expected a table, not {excerpt(patch)}")
    override = {key.removeprefix("design."): patch[key] for key in patch if "design." in key}
    if isinstance(patch.get("design"), dict):
        override |= patch["design"]
    # A preset is a whole design, so it replaces the policies that the file names.
    design = {} if "preset" in override else document.get("design", {})
    design = without_overridden(design, override)
    patched = merge({**document, "expect": {}, "design": design}, patch)
    return patched, parse(patched)
