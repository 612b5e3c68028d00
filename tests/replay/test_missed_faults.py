"""A true fault that the sanitizer keeps quiet about makes the cross-check disagree."""

import pytest
import torch

import sim
from sim.replay import recorder, sampler, trial
from sim.replay.stream import Stream, misses
from tests.replay.planting import hide
from tests.support import full, mamba, scenario


@pytest.fixture
def never_sampled(monkeypatch, device):
    """The run stands for one so long that no sample of its reads has the faulty one."""
    monkeypatch.setitem(recorder.STREAMED_POOL_BYTES, device, 0)
    monkeypatch.setattr(recorder.Recorder, "_append", lambda self, _: setattr(self, "whole", None))
    monkeypatch.setattr(sampler.Sampler, "offer", lambda *_: None)


def judged(built):
    result = sim.run(built, cross_check=True)
    return bool(result.findings), result.cross_check.verdict, result.exit_status


@pytest.mark.usefixtures("never_sampled")
@pytest.mark.parametrize(
    "name",
    [
        *("stale-page-reuse", "stale-page-tail", "warm-up-residue", "preempted-prefix-hit"),
        *("ring-overwrite", "mid-block-state-cached", "stale-state-first-token"),
        *("kv-dtype-inferred", "kv-scales-ignored", "shared-layer-own-scale"),
        *("remote-pages-local-ratio", "zeroing-spills", "dummy-step-null-block"),
        *("table-too-narrow", "lookahead-breaks-pairing", "slot-mapping-off-by-one"),
        *("length-counts-next-token", "block-table-not-uploaded", "state-index-ignores-drafts"),
    ],
)
def test_in_a_read_that_no_sample_has(name, monkeypatch):
    hide(monkeypatch)
    assert judged(name) == (False, "disagree", 3)


@pytest.mark.parametrize(
    "name", ["zeroing-races-transfer", "abort-during-transfer", "window-freed-under-read"]
)
def test_a_race_whose_order_of_issue_is_harmless(name, monkeypatch):
    hide(monkeypatch, "race")
    assert judged(name) == (False, "disagree", 3)


def test_a_stray_write_whose_victim_is_reported(monkeypatch):
    hide(monkeypatch, "wild-write")
    assert judged("dummy-step-null-block") == (True, "disagree", 3)


def test_a_scale_that_stores_every_value_as_zero(monkeypatch):
    built = scenario([full(4, "fp8") | {"v_scale": 1e5}], [(5, 1)])
    assert judged(built) == (True, "confirmed", 1)
    hide(monkeypatch, "bad-scale")
    assert judged(built) == (False, "disagree", 3)


def test_a_scale_in_a_layer_that_gets_no_slice_of_its_own(monkeypatch):
    monkeypatch.setattr(trial, "MAX_LAYER_SLICES", 0)
    hide(monkeypatch, "bad-scale")
    built = scenario([full(4, "fp8") | {"layers": 2, "v_range": [3, 9000]}], [(5, 1)])
    assert judged(built) == (False, "disagree", 3)


def test_no_budget_leaves_a_group_without_a_compared_read(monkeypatch, device):
    monkeypatch.setitem(recorder.STREAMED_POOL_BYTES, device, 0)
    monkeypatch.setitem(recorder.BUDGET_TILES, device, 8)
    read, groups = Stream._read, set()
    monkeypatch.setattr(
        Stream, "_read", lambda self, probes: groups.add(probes[0].read.group) or read(self, probes)
    )
    assert judged(scenario([full(), mamba()], [(9, 3)])) == (False, "clean", 0)
    assert groups == {0, 1}


def test_no_output_matches_a_truth_that_is_nan():
    assert misses(torch.ones(1, 2), torch.tensor([[1.0, torch.nan]])).tolist() == [[0, 2]]
