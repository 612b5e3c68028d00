import pytest

import sim
from tests.support import full, scenario, sliding


def findings(group, requests=((20, 6),), design=None, **config):
    return sim.run(scenario([group], requests, design=design, **config), keep_going=True).findings


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, None),
        ({"k_range": 448, "v_range": 448}, None),
        ({"k_range": 449}, "keys reach 449, and fp8 ends at 448"),
        ({"v_range": 449}, "values reach 449"),
        ({"k_range": 900, "k_scale": 900 / 448}, None),
        ({"k_range": 900, "k_scale": 2}, "ends at 896 under the checkpoint's scales K 2 and V 1"),
        ({"v_scale": 0}, "finite and above 0"),
        ({"dtype": "fp8_e5m2", "k_range": 57344}, None),
        ({"dtype": "fp8_e4m3fnuz", "k_range": 241}, "ends at 240"),
        ({"dtype": "int8", "k_range": 128}, "ends at 127"),
        ({"dtype": "fp16", "k_range": 70000}, "ends at 65504"),
        ({"dtype": "bf16", "k_range": 1e9, "k_scale": 0}, None),
    ],
)
def test_a_scale_is_bad_exactly_when_it_is_unusable_or_clips(keys, words):
    found = findings(full(dtype="fp8") | keys)
    assert [(one.kind, words in one.message) for one in found] == [("bad-scale", True)] * bool(
        words
    )


def test_the_worst_layer_is_named_once_for_all_requests():
    group = full(dtype="fp8") | {"layers": 4, "k_range": [500, 3, 9000, 600]}
    (found,) = findings(group, [(20, 6), (9, 9)])
    assert (found.layer, found.step, found.position) == (2, 0, 0)
    assert "worst of 3" in found.message


def test_scales_fitted_to_another_format_clip():
    assert not findings(full(dtype="fp8"), checkpoint_kv_dtype="fp8")
    (found,) = findings(full(dtype="int8"), checkpoint_kv_dtype="fp8")
    assert found.kind == "bad-scale"


def test_a_lost_flag_is_a_finding_even_where_the_values_fit():
    lost = {"scale_calibration": "common-metadata"}
    (found,) = findings(full(dtype="fp8"), design=lost, calculate_kv_scales=True)
    assert "though calibration was asked for" in found.message
    assert not findings(full(dtype="fp8"), design=lost)
    assert not findings(full(dtype="bf16"), design=lost, calculate_kv_scales=True)


def test_each_layer_calibrates_once_whatever_comes_later():
    group = full(dtype="fp8") | {"layers": 3, "k_range": [1e-3, 5, 1e6], "k_scale": 0}
    later = {"prompt": [[7, 9]], "max_tokens": 40, "arrival": 30}
    result = sim.run(scenario([group], [(20, 6), later], calculate_kv_scales=True))
    assert (result.status, result.stats.calibrations) == ("clean", 3)


@pytest.mark.parametrize("moment", [1, 2, 7, 8])
@pytest.mark.parametrize(("window", "kept"), [(1, False), (2, True), (64, True)])
def test_a_late_change_of_scale_is_found_in_its_step_if_older_keys_are_needed(moment, window, kept):
    @sim.policy("scale_calibration")
    def twice(forward_pass):
        return forward_pass in (0, moment)

    design = {"scale_calibration": "twice"}
    found = findings(sliding(16, window, "fp8"), [(3, 12)], design, calculate_kv_scales=True)
    due = [(moment, max(0, 3 + moment - window))] * kept
    assert [(one.step, one.position) for one in found] == due


def test_a_prefix_hit_on_blocks_of_an_older_scale_is_found():
    @sim.policy("scale_calibration")
    def again(forward_pass):
        return forward_pass in (0, 1)

    twins = [{"prompt": [[100, 9]], "max_tokens": 1, "arrival": at} for at in (0, 5)]
    options = {"design": {"scale_calibration": "again"}, "calculate_kv_scales": True}
    assert not findings(full(dtype="fp8"), twins, **options)
    (found,) = findings(full(dtype="fp8"), twins, prefix_caching=True, **options)
    assert (found.request, found.history[-1].step) == ("r1", 5)


def test_a_writer_and_a_reader_that_part_ways_are_a_mismatch():
    @sim.policy("dtype_resolution")
    def hardware_writer(cache):
        return cache.hardware_format, cache.asked

    design = {"dtype_resolution": "hardware-writer"}
    assert not findings(full(dtype="fp8"), design=design)
    (found,) = findings(full(dtype="fp8_e5m2"), design=design)
    assert found.message == "r0 reads layer 0 as fp8_e5m2, but it was written as fp8"


@pytest.mark.parametrize("name", ["kv-scales-ignored", "kv-dtype-inferred"])
@pytest.mark.parametrize("fixed", [False, True])
def test_a_recording_keeps_what_was_asked_for(name, fixed, tmp_path):
    ran = sim.run(sim.load(name, fixed=fixed), record=tmp_path / "steps.json")
    audited = sim.audit(tmp_path / "steps.json")
    assert (audited.findings, audited.groups) == (ran.findings, ran.groups)
    assert bool(ran.findings) != fixed
