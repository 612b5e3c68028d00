"""The `list` and `explain` commands describe the bundled scenarios, and print the reference."""

from dataclasses import asdict

import click

import sim
from sim.cli.shared import json_option, program_name, report
from sim.config.bundled import bundled_scenarios
from sim.explain import Entry, look_up, topics
from sim.report.console import BLANK, Field, Report, styled, title
from sim.report.facts import EXPLANATIONS


@click.command("list")
@json_option
def list_scenarios(as_json: bool) -> None:
    """List the bundled scenarios."""
    entries, fields = _catalogue(), []
    width = max(len(entry["name"]) for entry in entries) + 2
    for entry in entries:
        about = styled(entry["description"], "", f" Expect: {entry['expected']}.", "dim")
        fields.append(Field(entry["name"], about, width))
    report(as_json, {"scenarios": entries}, fields)


@click.command()
@click.argument("name", required=False)
@json_option
def explain(name: str | None, as_json: bool) -> None:
    """Explain a kind of finding, a key, an event or another NAME. Without one, list the topics.

    NAME may be stale-page, config.prefix_caching, design.zeroing, events.write or traces. The last
    part of a dotted name is enough.
    """
    if name in EXPLANATIONS:
        _explain_finding(name, as_json)
        return
    entries = topics() if name is None else look_up(name)
    for_people = _overview(entries) if name is None else _answer(name, entries)
    report(as_json, {"entries": [*map(asdict, entries)]}, for_people)


def _explain_finding(kind: str, as_json: bool) -> None:
    entry = EXPLANATIONS[kind]
    examples = [found["name"] for found in _catalogue() if found["expected"] == kind]
    fields = [(label, entry.get(label, "")) for label in ("covers", "cause", "remedy")]
    fields += [("try", f"{program_name()} run {name}") for name in examples]
    about = {"kind": kind, **entry, "checked": True, "examples": examples}
    report(as_json, about, [title(kind, "bold", f": {entry['meaning']}"), *fields])


def _overview(entries: list[Entry]) -> Report:
    yield title(f"{program_name()} explain NAME takes one of these topics, or any name in them.")
    yield from ((entry.name, entry.text.partition("\n")[0]) for entry in entries)


def _answer(name: str, entries: list[Entry]) -> Report:
    """An entry that has the very name is shown alone, and the others are only named."""
    shown = entries[:1] if entries[0].name == name else entries
    for number, entry in enumerate(shown):
        if number:
            yield BLANK
        yield from _whole(entry)
    if others := entries[len(shown) :]:
        yield BLANK
        yield "see also", ", ".join(entry.name for entry in others)


def _whole(entry: Entry) -> Report:
    yield styled(entry.name, "bold")
    yield from (Field("", line, 0) for line in _lines(entry))
    names = [part.name.removeprefix(f"{entry.name}.") for part in entry.parts]
    width = max(map(len, names), default=0) + 2
    for label, part in zip(names, entry.parts, strict=True):
        first, *later = _lines(part) or [" "]
        if part.parts:
            later.append(f"{part.name} has: {', '.join(one.last_name for one in part.parts)}")
        yield BLANK
        yield Field(label, first, width)
        yield from (Field("", line, width) for line in later)


def _lines(entry: Entry) -> list[str]:
    facts = "; ".join(f"{label}: {fact}" for label, fact in entry.facts.items())
    return [*entry.text.splitlines(), *([f"({facts})"] if facts else [])]


def _catalogue() -> list[dict[str, str]]:
    scenarios = {path: sim.load(name) for name, path in bundled_scenarios().items()}
    return [
        {
            "name": scenario.name,
            "description": scenario.description,
            "expected": scenario.expect.outcome,
            "path": str(path),
            "source": scenario.source,
        }
        for path, scenario in scenarios.items()
    ]
