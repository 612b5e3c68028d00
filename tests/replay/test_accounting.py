"""The evidence tells true faults from false ones, in a pool's accounts and in the null block."""

import json

import pytest

import sim
from sim.findings import Finding
from tests.replay.planting import hide
from tests.support import full, scenario


@pytest.fixture
def audited(tmp_path):
    """Audit a sound recording of two requests, after `edit` has changed its steps."""

    def audit(edit):
        path = tmp_path / "out.json"
        sim.run(scenario([full()], [(3, 3), (3, 3)]), record=path)
        recording = json.loads(path.read_text())
        edit(recording["steps"])
        for step in recording["steps"]:
            step.pop("num_free", None)
        path.write_text(json.dumps(recording))
        result = sim.audit(path, cross_check=True)
        return result.outcome, result.cross_check.verdict

    return audit


@pytest.mark.parametrize("change", [{"zero": [0]}, {"copies": [[1, 0]]}])
def test_a_zero_or_a_copy_onto_the_null_block_is_latent(change, audited):
    assert audited(lambda steps: steps[1].update(change)) == ("wild-write", "latent")


def share_a_spare_block(steps):
    del steps[0]["free_queue"]
    for tables in steps[0]["tables"].values():
        tables[0].append(9)


def test_a_block_with_two_owners_is_latent_until_one_writes_it(audited):
    assert audited(share_a_spare_block) == ("pool-accounting", "latent")


def test_two_owners_that_the_sanitizer_misses_disagree(audited, monkeypatch):
    hide(monkeypatch, "pool-accounting")
    assert audited(share_a_spare_block)[1] == "disagree"


def test_a_held_block_in_the_free_queue_is_latent(audited):
    assert audited(lambda steps: steps[1]["free_queue"].append(1)) == ("pool-accounting", "latent")


@pytest.mark.parametrize("block", [0, 9])
def test_a_faulty_free_queue_that_harms_no_request_is_not_applicable(block, audited):
    found = audited(lambda steps: steps[1]["free_queue"].append(block))
    assert found == ("pool-accounting", "not-applicable")


@pytest.mark.parametrize("kind", ["pool-accounting", "race"])
def test_a_false_finding_about_the_free_queue_disagrees(kind, audited, monkeypatch):
    planted = Finding(kind=kind, step=0, request="r0", group=0, block=1, message="planted")
    monkeypatch.setattr("sim.sanitizer.census.Census.check", lambda *_: planted)
    assert audited(lambda steps: None) == (kind, "disagree")
