"""benchmarks/agreement.py: its cases are faulty in every way, and it can fail."""

import json
from random import Random

import pytest
from click.testing import CliRunner

import sim
from benchmarks import agreement
from sim.config.load import parse
from tests.replay.planting import hide


@pytest.mark.parametrize(
    ("decision", "policy", "kind"),
    [
        ("zeroing", "never", "stale-page"),
        ("ring_sizing", "one-group", "ring-overwrite"),
        ("block_sizing", "power-of-two", "block-size-mismatch"),
        ("dtype_resolution", "hardware", "dtype-mismatch"),
        ("scale_calibration", "every-pass", "bad-scale"),
        ("preempted_keys", "keep", "wrong-read"),
        ("load_zeroing", "like-any-page", "race"),
        ("load_status", "ignored", "wrong-read"),
    ],
)
def test_each_decision_gets_a_case_in_which_it_is_at_fault(decision, policy, kind, monkeypatch):
    monkeypatch.setattr(agreement, "SUSPECTS", [(decision, policy)])
    document, culprit = agreement.draw(1, Random(0))
    assert (culprit, sim.run(parse(document)).outcome) == (f"{decision} = {policy}", kind)


def test_cases_that_compare_no_read_exit_2(monkeypatch):
    case = {"config": {"num_blocks": 4, "groups": [{"kind": "full"}]}}
    monkeypatch.setattr(agreement, "random_case", lambda rng: case)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert CliRunner().invoke(agreement.main, ["--cases", "1"]).exit_code == 2


def test_a_case_that_disagrees_exits_3_and_is_saved(tmp_path, monkeypatch):
    group = {"kind": "full", "dtype": "fp8", "v_range": 9000}
    case = {
        "config": {"num_blocks": 4, "groups": [group]},
        "requests": [{"prompt": [[1, 3]], "max_tokens": 1}],
    }
    monkeypatch.setattr(agreement, "random_case", lambda rng: case)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run():
        ran = CliRunner().invoke(agreement.main, ["--cases", "1", "--json", "--out", str(tmp_path)])
        return ran.exit_code, json.loads(ran.stdout)["verdicts"]

    assert run() == (0, {"bad-scale": {"confirmed": 1}})
    with monkeypatch.context() as blinded:
        hide(blinded)
        assert run() == (3, {"clean": {"disagree": 1}})
    assert sim.run(tmp_path / "case-0-0.toml").outcome == "bad-scale"
