"""The engine against recorded runs of vLLM 0.33.0's own scheduler, block id for block id."""

import json

import pytest

import sim
from tests.support import RECORDINGS, Unroller, start_engine

recordings = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)


def test_the_recordings_are_there():
    assert len(RECORDINGS) == 46


@recordings
def test_every_step_is_vllms(path):
    recorded = {step["step"]: step for step in json.loads(path.read_text())["steps"]}
    scenario = sim.load(path)
    engine, steps = start_engine(scenario)
    unroller = Unroller(len(scenario.config.groups))
    for step in steps:
        ours, theirs = unroller.unroll(step), recorded.pop(step.index)
        for row in ours["scheduled"]:
            del row["accepted"]
        ours["free_queue"] = engine.core.free_queue()
        ours["num_free"] = len(ours["free_queue"])
        assert ours == {name: theirs[name] for name in ours}
        assert list(ours["tables"]) == list(theirs["tables"])
        assert step.tokens == sum(row["tokens"] for row in theirs["scheduled"])
    for idle in recorded.values():
        assert not any(idle[name] for name in ("scheduled", "tables", "finished", "aborted"))


@recordings
def test_a_sound_recording_raises_no_alarm(path):
    assert sim.run(path).findings == ()
