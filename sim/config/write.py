"""Write a scenario as a person would: only the keys that differ from their defaults."""

import json
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any

from sim.atomic import atomic_text
from sim.config.design import Design
from sim.config.rules import NOT_A_KEY
from sim.config.schema import FORMAT_VERSION
from sim.faults.presets import PRESETS

_FIRST_KEYS = ("name", "description", "source", "seed", "config", "design", "kernel", "worker")


def as_document(node: Any) -> Any:
    """Turn a Scenario, or any part of one, back into the keys of a file."""
    if isinstance(node, tuple):
        return [as_document(item) for item in node]
    if not is_dataclass(node):
        return node
    defaults = {spec.name: spec.default for spec in fields(node) if spec.metadata != NOT_A_KEY}
    if isinstance(node, Design):
        defaults |= PRESETS.get(node.preset or "", {})
    changed = {
        name: as_document(getattr(node, name))
        for name, default in defaults.items()
        if default is MISSING or getattr(node, name) != default
    }
    # TOML has no null, and only this key has a null that is not its default.
    return {name: "dense" if value is None else value for name, value in changed.items()}


def write_scenario(path: Path, document: dict[str, Any], comment: str = "") -> None:
    """Write JSON if the name says so, and otherwise TOML. Only TOML has room for the `comment`."""
    with atomic_text(path) as file:
        file.write(scenario_text(document, comment, is_json=".json" in path.suffixes[-2:]))


def scenario_text(document: dict[str, Any], comment: str = "", is_json: bool = False) -> str:
    kept = {name: value for name, value in document.items() if value not in ({}, [], "", None)}
    kept = {"version": FORMAT_VERSION} | {n: kept[n] for n in _FIRST_KEYS if n in kept} | kept
    return json.dumps(kept, indent=2) + "\n" if is_json else _toml(kept, comment)


def _toml(document: dict[str, Any], comment: str) -> str:
    import tomlkit  # Only the commands that write a scenario pay for it.

    def inline(value: Any) -> Any:
        if isinstance(value, dict):
            table = tomlkit.inline_table()
            table.update(entries(value))
            return table
        if isinstance(value, list):
            items = tomlkit.array()
            items.extend(map(inline, value))
            return items.multiline(any(isinstance(item, dict) for item in value))
        return value

    def entries(table: dict[str, Any]) -> dict[str, Any]:
        if table.get("retention_interval", 0) is None:
            table = table | {"retention_interval": "dense"}
        return {name: inline(value) for name, value in table.items() if value is not None}

    out = tomlkit.document()
    for line in comment.splitlines():
        out.add(tomlkit.comment("".join(filter(str.isprintable, line))))
    for name, value in document.items():
        if name == "requests":
            out[name] = [entries(request) for request in value]
        else:
            out[name] = entries(value) if isinstance(value, dict) else value
    return tomlkit.dumps(out)
