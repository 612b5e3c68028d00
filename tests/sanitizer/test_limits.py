"""A batch must fit the arrays that the worker sized at start-up."""

import json
from dataclasses import replace

import pytest

import sim
from sim.engines.builtin.scheduler import Scheduler
from tests.support import full, scenario


@pytest.fixture
def miscounting(monkeypatch):
    """A scheduler that takes one of its limits for one more than it is."""
    real = Scheduler.__init__

    def loosen(limit):
        def start(self, config, *rest):
            real(self, replace(config, **{limit: getattr(config, limit) + 1}), *rest)

        monkeypatch.setattr(Scheduler, "__init__", start)

    return loosen


LATE = {"prompt": [[1, 5]], "max_tokens": 4, "arrival": 4}
CASES = [
    ("max_num_seqs", 2, "the batch has 3 requests, but the worker has room for max_num_seqs = 2"),
    ("max_num_batched_tokens", 6, "the batch has 7 tokens, but the worker has room for max_num"),
]


def crowded(**limit):
    """When the third request comes, the other two decode in implicit rows."""
    return scenario([full(16)], [(2, 12), (2, 12), LATE], **limit)


@pytest.mark.parametrize(("limit", "value", "claim"), CASES)
def test_a_batch_beyond_a_limit_is_reported_once(miscounting, limit, value, claim):
    assert sim.run(crowded(**{limit: value})).findings == ()
    miscounting(limit)
    (found,) = sim.run(crowded(**{limit: value}), keep_going=True).findings
    assert (found.kind, found.step) == ("index-overflow", 4)
    assert found.message.startswith(claim)


@pytest.mark.parametrize(("limit", "value", "claim"), CASES)
def test_an_audit_holds_a_recording_to_a_limit_that_it_states(tmp_path, limit, value, claim):
    sim.run(crowded(), record=tmp_path / "run.json")
    (found,) = sim.audit(tmp_path / "run.json", settings={f"config.{limit}": value}).findings
    assert found.message.startswith(claim)


def test_an_audit_assumes_no_limit_that_a_recording_leaves_out(tmp_path):
    path = tmp_path / "run.json"
    sim.run(scenario([full(4096)], [(9000, 1)], max_num_batched_tokens=9000), record=path)
    recording = json.loads(path.read_text())
    del recording["config"]["max_num_batched_tokens"]
    path.write_text(json.dumps(recording))
    assert sim.audit(path).status == "clean"
