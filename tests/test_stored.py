"""Files that version 0.1.0 wrote open whole, and give the verdict that they gave then."""

import json
import shutil

import pytest

import sim
from sim.search.journal import Journal
from sim.search.sweep import _digest
from tests.support import ROOT, full, mamba, scenario

STORED = ROOT / "tests/data/version-1"


@pytest.mark.parametrize(
    ("judge", "name", "outcome"),
    [
        (sim.run, "fuzz-failure.toml", "ring-overwrite"),
        (sim.audit, "ring-overwrite.recording.json", "ring-overwrite"),
        (sim.audit, "stale-page-fixed.recording.jsonl", "clean"),
    ],
)
def test_a_scenario_or_a_recording_keeps_its_outcome(judge, name, outcome):
    assert judge(STORED / name).outcome == outcome


def test_a_result_keeps_every_key_and_its_finding():
    old = json.loads((STORED / "stale-page.result.json").read_text())
    new = sim.run("stale-page-reuse").to_json()
    assert old.keys() <= new.keys()
    (was,), (now,) = old["findings"], new["findings"]
    for told, tells in zip(was.pop("history"), now["history"], strict=True):
        assert told.items() <= tells.items()
    assert was.items() <= now.items()


def test_a_journal_keeps_its_cells(tmp_path):
    path = shutil.copy(STORED / "ring.sweep-journal.jsonl", tmp_path)
    cells = Journal(tmp_path / "ring.sweep-journal.jsonl").cells
    with open(path) as file:
        assert len(cells) == sum('"digest"' in line for line in file) > 0


def test_a_journal_cell_that_was_wrongly_clean_runs_again(tmp_path):
    head, line, *_ = (STORED / "ring.sweep-journal.jsonl").read_text().splitlines()
    entry = json.loads(line)
    entry["cell"]["stats"]["requests_too_long"] = 1
    (tmp_path / "old.jsonl").write_text(f"{head}\n{json.dumps(entry)}\n")
    assert not Journal(tmp_path / "old.jsonl").cells


def test_a_journal_still_knows_a_scenario_by_the_same_digest():
    assert (
        _digest(scenario([full(), mamba()], [(3, 2)]), "0.1.0 builtin")
        == "ceccbc13c1d68b86c606cedb"
    )
