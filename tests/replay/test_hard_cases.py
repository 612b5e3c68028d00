"""Findings that are right, though the numbers do not show them in the plain way."""

import json

import pytest

import sim
from tests.support import full, scenario, sliding


@pytest.fixture(autouse=True, params=["at the end", "as it goes"])
def replayed(request, monkeypatch, device):
    room = 1 << 30 if request.param == "as it goes" else 0
    monkeypatch.setattr("sim.replay.recorder.STREAMED_POOL_BYTES", {device: room})
    monkeypatch.setattr("sim.replay.trial.MAX_LAYER_SLICES", 0)


def test_a_stale_page_can_hide_a_moved_scale_in_the_same_read():
    built = scenario(
        [full(4, "fp8"), sliding(4, 1)],
        [(4, 2)],
        design={"zeroing": "never", "scale_calibration": "every-pass"},
        calculate_kv_scales=True,
    )
    result = sim.run(built, cross_check=True)
    assert (result.outcome, result.cross_check.verdict) == ("stale-page", "confirmed")


@pytest.mark.parametrize(("v_range", "verdict"), [(0.5, "latent"), (2, "confirmed")])
def test_a_wrong_read_of_values_that_round_to_zero_is_latent(v_range, verdict):
    settings = {"config.groups.0.dtype": "int8", "config.groups.0.v_range": v_range}
    result = sim.run(sim.load("preempted-prefix-hit", settings=settings), cross_check=True)
    assert (result.outcome, result.cross_check.verdict) == ("wrong-read", verdict)


@pytest.mark.parametrize(("table", "verdict"), [([2, 1, 3], "latent"), ([3, 2, 1], "confirmed")])
def test_attention_cannot_tell_the_order_of_full_pages(table, verdict, tmp_path):
    path = tmp_path / "out.json"
    sim.run(scenario([full()], [(10, 2)]), record=path)
    recording = json.loads(path.read_text())
    recording["steps"][1]["tables"]["r0"] = [table]
    path.write_text(json.dumps(recording))
    result = sim.audit(path, cross_check=True)
    assert ("wrong-read" in result.outcome, result.cross_check.verdict) == (True, verdict)
