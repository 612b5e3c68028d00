"""An audit does not pass steps that break the limits which their own recording states."""

import json

import pytest

import sim
from sim.errors import InputError
from tests.support import full, scenario


def recorded(tmp_path, requests, **config):
    sim.run(scenario([full()], requests, **config), record=tmp_path / "run.json")
    return json.loads((tmp_path / "run.json").read_text())


def audited(tmp_path, recording):
    (tmp_path / "run.json").write_text(json.dumps(recording))
    return sim.audit(tmp_path / "run.json")


@pytest.mark.parametrize(
    ("config", "stated", "claim"),
    [
        ({"speculative": {"k": 3}}, {"speculative": {"k": 1}}, "3 drafts, but speculative.k is 1"),
        ({}, {"long_prefill_token_threshold": 2}, "long_prefill_token_threshold is 2"),
        ({}, {"max_model_len": 11}, "max_model_len is 11"),
    ],
)
def test_a_row_is_held_to_the_stated_config(tmp_path, config, stated, claim):
    recording = recorded(tmp_path, [(6, 6), (5, 6)], **config)
    recording["config"] |= stated
    with pytest.raises(InputError, match=rf"step \d: scheduled: r\d .*{claim}"):
        audited(tmp_path, recording)


@pytest.mark.parametrize(("overlapping", "spare_rows"), [(False, 0), (True, 1)])
def test_only_async_scheduling_may_run_one_row_too_many(tmp_path, overlapping, spare_rows):
    recording = recorded(tmp_path, [(6, 4)], async_scheduling=overlapping)
    recording["requests"][0]["max_tokens"] -= spare_rows
    assert audited(tmp_path, recording).status == "clean"
    recording["requests"][0]["max_tokens"] -= 1
    with pytest.raises(InputError, match="step 3: scheduled: r0 runs on"):
        audited(tmp_path, recording)


@pytest.mark.parametrize("place", [0, 2, -1])
def test_a_copy_may_not_land_on_a_block_that_stays_free(tmp_path, place):
    recording = recorded(tmp_path, [(6, 4)])
    block = recording["steps"][1]["free_queue"][place]
    recording["steps"][1]["copies"] = [[1, block]]
    with pytest.raises(InputError, match=f"step 1: copies: block {block} is written"):
        audited(tmp_path, recording)
