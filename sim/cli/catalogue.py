"""The `list` and `explain` commands describe the bundled scenarios and the kinds of finding."""

import click

import sim
from sim.cli.shared import JSON_VERSION, json_option, print_json, program_name
from sim.config.bundled import bundled_scenarios
from sim.errors import InputError, excerpt, suggest
from sim.report.console import open_console, print_field, styled
from sim.report.kinds import EXPLANATIONS


@click.command("list")
@json_option
def list_scenarios(as_json: bool) -> None:
    """List the bundled scenarios."""
    entries = _catalogue()
    if as_json:
        print_json({"version": JSON_VERSION, "scenarios": entries})
        return
    console, width = open_console(), max(len(entry["name"]) for entry in entries) + 2
    for entry in entries:
        about = styled(entry["description"], "", f" Expect: {entry['expected']}.", "dim")
        print_field(console, entry["name"], about, width)


@click.command()
@click.argument("kind")
@json_option
def explain(kind: str, as_json: bool) -> None:
    """Explain a KIND of finding, such as stale-page."""
    if kind not in EXPLANATIONS:
        raise InputError(f"unknown kind of finding {excerpt(kind)}; {suggest(kind, EXPLANATIONS)}")
    entry = EXPLANATIONS[kind]
    examples = [found["name"] for found in _catalogue() if found["expected"] == kind]
    if as_json:
        about = {**entry._asdict(), "checked": True, "examples": examples}
        print_json({"version": JSON_VERSION, "kind": kind, **about})
        return
    console = open_console()
    console.print(styled(kind, "bold", f": {entry.meaning}"), end="\n\n", soft_wrap=True)
    print_field(console, "cause", styled(entry.cause))
    print_field(console, "remedy", styled(entry.remedy))
    for name in examples:
        print_field(console, "try", styled(f"{program_name()} run {name}"))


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
