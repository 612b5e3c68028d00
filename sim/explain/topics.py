"""Gather the topics of the reference, and look a name up in them."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path
from typing import Any

from sim.caches.formats import FORMATS, can_poison
from sim.caches.groups import GROUPS
from sim.config.backends import BACKENDS
from sim.config.bundled import bundled_scenarios
from sim.engines.sglang.plan import ARGUMENTS, VARIABLES
from sim.errors import InputError, excerpt
from sim.explain import designs, files
from sim.explain.entries import Entry, of_definition, of_module
from sim.explain.paths import paths
from sim.report.facts import EXPLANATIONS

_LISTS = "config.groups.", "requests.", "calls."
_TRACES = {
    "rows": "fields",
    "sharegpt": "chats",
    "benchmarks": "results",
    "aiperf": "aiperf",
    "payloads": "turns",
    "csv": "table",
    "times": "times",
}
_VLLM = {
    "layers": "cpu.layers",
    "drafters": "cpu.drafters",
    "identities": "cpu.identities",
    "offloading": "cpu.connectors.host",
    "nixl": "cpu.connectors.nixl",
    "connectors": "cpu.connectors.store",
    "scheduler": "scheduler_only",
    "start-up": "planning",
    "memory": "planning.memory",
}
_SGLANG = {
    "machine": "cpu.machine",
    "streams": "cpu.streams",
    "calls": "cpu.calls",
    "start-up": "planning",
    "memory": "planning.memory",
}
"""These three name the module whose docstring is each part of a topic."""


def topics() -> list[Entry]:
    on_vllm = "These are the stand-ins on which vLLM's code runs, and their limits."
    return [
        _findings(),
        paths(),
        files.scenario(),
        _examples(),
        designs.faults(),
        designs.presets(),
        _kinds(),
        _formats(),
        _backends(),
        _from_modules("traces", of_module("sim.workload.trace"), "sim.workload", _TRACES),
        files.event_lines(),
        files.recording(),
        files.result(),
        _from_modules("vllm", on_vllm, "sim.engines.vllm", _VLLM),
        _sglang(),
    ]


def look_up(name: str) -> list[Entry]:
    """Return the entry with this name first, and then those whose names end in it."""
    if name.startswith(_LISTS):  # As in --set, a key may have a list's index.
        name = re.sub(r"\.\d+\b", "", name)
    entries = [entry for topic in topics() for entry in topic.walk()]
    found = [entry for entry in entries if f".{entry.name}".endswith(f".{name}")]
    if not found:
        advice = _advice(name, entries)
        raise InputError(f"there is nothing to explain under {excerpt(name)}; {advice}")
    return sorted(found, key=lambda entry: entry.name != name)


def _advice(name: str, entries: list[Entry]) -> str:
    names = [entry.name if "." in name else entry.last_name for entry in entries]
    near = [one for one in names if name and one.startswith(name)] or get_close_matches(name, names)
    return f"did you mean {near[0]!r}?" if near else "explain alone lists the topics"


def _from_modules(name: str, text: str, package: str, modules: Mapping[str, str]) -> Entry:
    parts = (Entry(f"{name}.{part}", of_module(f"{package}.{at}")) for part, at in modules.items())
    return Entry(name, text, parts=tuple(parts))


def _sglang() -> Entry:
    about = "These are the stand-ins on which SGLang's code runs, and their limits."
    topic = _from_modules("sglang", about, "sim.engines.sglang", _SGLANG)
    options = f"`config.engine_args` takes these: {', '.join((*ARGUMENTS, *VARIABLES))}."
    return Entry(topic.name, about, parts=(Entry("sglang.options", options), *topic.parts))


def _findings() -> Entry:
    about = (
        "A finding is a misuse of the cache, with the steps that led to it.\n"
        "A run stops after its first faulty step. `--keep-going` goes on, and reports each kind "
        "once for each request and group, or for a format or a scale once for each group. It keeps "
        "1,000 findings, and counts the rest.\n"
    )
    parts = (Entry(f"findings.{kind}", one["meaning"]) for kind, one in EXPLANATIONS.items())
    return Entry("findings", about + of_module("sim.sanitizer.blame"), parts=tuple(parts))


def _examples() -> Entry:
    about = (
        "The bundled scenarios run on the built-in engine. One with a source is a small model of "
        "that report's mechanism, and not its project's own code."
    )
    parts = (_example(name, path) for name, path in bundled_scenarios().items())
    return Entry("examples", about, parts=tuple(parts))


def _example(name: str, path: Path) -> Entry:
    text = path.read_text("utf-8")
    given = tomllib.loads(text)
    comment = takewhile(lambda line: line.startswith("#"), text.splitlines())
    about = " ".join(line.lstrip("# ") for line in comment)
    facts = {"source": given.get("source"), "fix": ", ".join(_settings(given["fix"]))}
    known = {label: fact for label, fact in facts.items() if fact} | {"file": str(path)}
    return Entry(f"examples.{name}", f"{given['description']}\n{about}".strip(), known)


def _settings(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={value if isinstance(value, str) else json.dumps(value)}"


def _kinds() -> Entry:
    about = (
        "The kind of a KV cache group says which positions a token needs. Only a file of events "
        "can have the last two."
    )
    parts = (Entry(f"kinds.{kind}", of_definition(group)) for kind, group in GROUPS.items())
    return Entry("kinds", about, parts=tuple(parts))


def _formats() -> Entry:
    parts = []
    for name, written in FORMATS.items():
        harmed = ", ".join(reader for reader, read in FORMATS.items() if can_poison(written, read))
        text = f"It has {written.bits:g} bits, and its largest value is {written.largest:,g}."
        parts.append(Entry(f"formats.{name}", text, {"its leftovers can be NaN or Inf as": harmed}))
    return Entry("formats", of_module("sim.caches.formats"), parts=tuple(parts))


def _backends() -> Entry:
    parts = []
    for name, backend in BACKENDS.items():
        sizes = ", ".join(map(str, backend.block_sizes))
        serves = f"any multiple of {sizes}" if backend.any_multiple else sizes
        text = f"{backend.vllm_name} serves {'MLA in ' * backend.mla}blocks of {serves}."
        parts.append(Entry(f"backends.{name}", text, {"devices": ", ".join(backend.devices)}))
    about = "`kernel.backend` takes these. The sizes are those of vLLM 0.33.0 and of vllm-ascend."
    return Entry("backends", about, parts=tuple(parts))
