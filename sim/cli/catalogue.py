"""The `list` and `explain` commands describe the bundled scenarios and the kinds of finding."""

import click

import sim
from sim.cli.shared import json_option, program_name, report
from sim.config.bundled import bundled_scenarios
from sim.errors import InputError, excerpt, suggest
from sim.report.console import Field, styled, title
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
@click.argument("kind")
@json_option
def explain(kind: str, as_json: bool) -> None:
    """Explain a KIND of finding, such as stale-page."""
    if kind not in EXPLANATIONS:
        raise InputError(f"unknown kind of finding {excerpt(kind)}; {suggest(kind, EXPLANATIONS)}")
    entry = EXPLANATIONS[kind]
    examples = [found["name"] for found in _catalogue() if found["expected"] == kind]
    fields = [("cause", entry["cause"]), ("remedy", entry["remedy"])]
    fields += [("try", f"{program_name()} run {name}") for name in examples]
    about = {"kind": kind, **entry, "checked": True, "examples": examples}
    report(as_json, about, [title(kind, "bold", f": {entry['meaning']}"), *fields])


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
