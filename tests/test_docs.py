"""The manual's examples run, and say what the program says."""

import re
import sys
import tomllib
from dataclasses import fields, is_dataclass

import pytest

import sim
from sim.core.formats import FORMATS
from sim.core.result import Stats
from sim.design.decisions import DECISIONS
from sim.design.presets import PRESETS
from sim.recording.schema import RecordedRow, RecordedStep
from sim.scenario import schema
from sim.scenario.load import parse
from tests.support import ROOT, command, full

MANUAL = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


COMMANDS = [
    line.split("  #")[0].removeprefix("kvsan ")
    for block in blocks("sh")
    for line in block.splitlines()
    if line.startswith("kvsan ") and not re.search("--trace|cross-check|vllm|--record|audit", line)
]


@pytest.mark.parametrize("arguments", COMMANDS)
def test_a_command_runs(arguments):
    assert command(arguments).status == 0


SHOWN = [block for block in blocks("console") if block.startswith("$ kvsan ")]


@pytest.mark.parametrize("block", SHOWN, ids=lambda block: block.splitlines()[0])
def test_shown_output_is_real(block):
    typed, shown = block.split("\n", 1)
    assert command(typed.removeprefix("$ kvsan ")).out.startswith(shown.removesuffix("...\n"))


@pytest.mark.parametrize("block", blocks("toml"), ids=lambda block: block.splitlines()[0])
def test_a_scenario_snippet_is_valid(block):
    scenario = parse({"config": {"groups": [full()], "num_blocks": 9}, **tomllib.loads(block)})
    assert scenario.requests or scenario.workload.synthetic


@pytest.mark.parametrize("block", blocks("python"), ids=range(len(blocks("python"))))
def test_a_python_snippet_runs_and_checks_itself(block):
    assert "assert" in block
    exec(block, {})


@pytest.mark.parametrize("language", ["json", "jsonl"])
def test_the_example_recordings_are_clean(language, tmp_path):
    (block,) = blocks(language)
    (tmp_path / "example").write_text(block)
    result = sim.audit(tmp_path / "example")
    assert (result.status, result.stats.requests_finished) == ("clean", 1)


def _tables_under(root):
    """Every table of keys that a scenario file can hold."""
    modules = [module for name, module in sys.modules.items() if name.startswith("sim.scenario.")]
    tables = {value for module in modules for value in vars(module).values() if _has_keys(value)}
    return tables - {root}


def _has_keys(value):
    is_table = isinstance(value, type) and is_dataclass(value)
    return is_table and any("rule" in field.metadata for field in fields(value))


def test_every_key_policy_and_count_is_documented():
    tables = [*_tables_under(schema.Scenario), Stats, RecordedRow, RecordedStep]
    names = {field.name for table in tables for field in fields(table)}
    names |= {name for decision in DECISIONS.values() for name in decision.policies}
    names |= {*PRESETS, *FORMATS}
    assert [name for name in names if not re.search(f"[`.]{name}`", MANUAL)] == []


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("sim/**/__init__.py")
    }
    assert found <= set(listed)
