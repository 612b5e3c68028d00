"""`kvsan explain` covers every key, and says of each what its reader does."""

import json
import re
import tomllib
from pathlib import Path

import click
import pytest

import sim
from sim.cli.program import cli
from sim.config.bundled import bundled_scenarios
from sim.explain import look_up, topics
from sim.faults.decisions import DECISIONS, FAULTS
from sim.trace.lines import LINES
from tests.manual.pages import PAGES
from tests.support import ROOT, command

ENTRIES = {entry.name: entry for topic in topics() for entry in topic.walk()}


def names_in(table):
    return {part.last_name for part in ENTRIES[table].parts}


def test_every_key_has_a_docstring():
    def may_lack_one(name):
        is_policy = name.startswith("design.") and name.count(".") == 2
        return is_policy or name.startswith("result.")

    assert [name for name, one in ENTRIES.items() if not (one.text or may_lack_one(name))] == []


def test_every_line_fault_and_policy_is_there():
    assert names_in("events") == {"common", *LINES}
    assert names_in("faults") == set(FAULTS)
    for key, decision in DECISIONS.items():
        assert names_in(f"design.{key}") == set(decision.policies)


def test_every_key_and_path_of_a_result_is_there():
    for name in ("zeroing-races-offload", "ring-overwrite", "preempted-prefix-hit"):
        result = sim.run(name).to_json()
        assert set(result) == {"version", "as_expected", *names_in("result")}
        assert set(result["stats"]) == names_in("result.stats")
        assert set(result["paths"]) <= names_in("paths")


def test_a_scenario_key_has_the_default_that_is_shown(tmp_path):
    least = '[config]\nnum_blocks = 4\ngroups = [{ kind = "full" }]\n'
    (path := tmp_path / "least.toml").write_text(least)
    assert {key.last_name for key in ENTRIES["config"].parts if "required" in key.facts} == set(
        tomllib.loads(least)["config"]
    )
    keys = [key for table in ("config", "kernel", "worker") for key in ENTRIES[table].parts]
    shown = {key.name: json.loads(key.facts["default"]) for key in keys if "default" in key.facts}
    assert len(shown) > 20
    assert sim.load(path, settings=shown) == sim.load(path, settings={"seed": 0})


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/events/*")), ids=lambda path: path.stem)
def test_a_line_of_events_needs_the_keys_that_are_called_required(path, tmp_path):
    lines = [json.loads(line) for line in path.read_text().splitlines() if line[0] == "{"]

    def complaint(number, key):
        less = [{**line, key: None} if at == number else line for at, line in enumerate(lines)]
        (tmp_path / "less.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in less))
        try:
            sim.audit(tmp_path / "less.jsonl", keep_going=True)
        except sim.InputError as error:
            return str(error)
        return None

    for number, line in enumerate(lines):
        keys = {key.last_name: key for key in ENTRIES[f"events.{line['event']}"].parts}
        required = {name for name, key in keys.items() if "required" in key.facts}
        assert required <= set(line) <= {"event", *keys, *names_in("events.common")}
        assert all(complaint(number, key) for key in required)


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("config.groups.1.dtype", "config.groups.dtype"),
        ("prefix_caching", "config.prefix_caching"),
        ("write", "events.write"),
        ("seed", "seed"),
        ("vllm-0.26.0", "presets.vllm-0.26.0"),
        ("zeroing-spills", "examples.zeroing-spills"),
    ],
)
def test_a_name_is_found_by_its_end(name, first):
    assert look_up(name)[0].name == first
    assert command(f"explain {name}").out.startswith(f"{first}\n")
    assert json.loads(command(f"explain {name} --json").out)["entries"][0]["name"] == first


def test_every_topic_prints():
    overview = command("explain").out
    for topic in topics():
        assert f"\n  {topic.name} " in overview
        assert command(f"explain {topic.name}").status == 0
    assert len(ENTRIES["examples"].parts) == len(bundled_scenarios())


@pytest.mark.parametrize(
    ("name", "advice"),
    [("config.num_block", "'config.num_blocks'"), ("zeroin", "'zeroing'"), ("''", "the topics")],
)
def test_an_unknown_name_is_bad_input(name, advice):
    ran = command(f"explain {name}")
    assert (ran.status, advice in ran.err) == (2, True), ran.err


def test_the_names_of_the_first_release_can_still_be_looked_up():
    helps = [cli.commands[name].get_help(click.Context(cli)) for name in cli.commands]
    entries = [f"{name} {entry.text} {entry.facts}" for name, entry in ENTRIES.items()]
    text = " ".join([*helps, *entries, *(page.text for page in PAGES)])
    known = set(re.findall(r"[\w-]+", text))
    released = Path(__file__).with_name("released_names.txt").read_text().split("\n", 1)[1]
    assert set(released.split()) - known == set()
