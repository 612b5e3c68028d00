"""The verdict follows what the kernels do, and a defect on either side is a disagreement."""

import json
from random import Random

import pytest
import torch
from msgspec.structs import replace

import sim
from kvsan_kernels import attention, ring, state, write, zero
from sim.replay import recorder, stream, truth
from sim.trace.events import Read, Write
from tests.cases import random_scenario
from tests.replay.planting import hide, plant
from tests.support import ROOT, command, full, scenario, sliding

TRAFFIC = {
    "requests": [],
    "config.num_blocks": 500,
    "workload.synthetic": {"count": 150, "prompt": {"min": 20, "max": 300}, "output": 40},
}


def check(name, **options):
    return sim.run(sim.load(name, **options), cross_check=True).cross_check


@pytest.fixture(autouse=True)
def replayed_at_the_end(monkeypatch):
    """A GPU then does as the interpreter does. test_stream.py replays a run as it goes."""
    monkeypatch.setitem(recorder.STREAMED_POOL_BYTES, "cuda", 0)


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(recorder, "BUDGET_TILES", {"interpreter": 200, "cuda": 200})


def test_the_report_says_where_the_kernels_ran(device):
    where = {"interpreter": "the Triton interpreter", "cuda": "the GPU"}[device]
    told = " ".join(command("run stale-page-reuse --cross-check").out.split())
    assert f"confirmed on kvsan's kernels, run on {where}" in told
    assert "latent on vLLM's own Triton attention" in told


def test_asking_for_a_missing_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    ran = command("run stale-page-reuse --cross-check --device cuda")
    assert (ran.status, "no GPU" in ran.err) == (2, True)


def test_exact_loads_are_clean_on_the_kernels_too():
    assert check("stale-page-reuse", settings={"kernel.loads": "exact"}).verdict == "clean"


def test_a_refusal_and_a_stall_have_no_numeric_effect():
    refused = check("ring-overwrite", fixed=True, settings={"config.speculative.k": 13})
    stalled = check("ring-overwrite", settings={"config.num_blocks": 2})
    assert refused.verdict == stalled.verdict == "not-applicable"


def test_stale_bytes_that_happen_to_be_finite_are_latent(monkeypatch):
    """Multiples of 1/2 have no low byte that is an fp8 NaN."""
    monkeypatch.setattr("sim.replay.trial.SEEDS", range(4, 9))
    real = truth.vectors
    monkeypatch.setattr(truth, "vectors", lambda *args: (real(*args) * 2).round() / 2)
    assert check("stale-page-reuse").verdict == "latent"


def test_a_single_stale_slot_is_still_confirmed():
    later = {"prompt": [[7, 63]], "max_tokens": 1, "arrival": 5}
    built = scenario(
        [sliding(16, 16), full(32, "fp8")], [(64, 1), later], design={"zeroing": "never"}
    )
    result = sim.run(built, cross_check=True)
    assert (result.findings[0].slots.count("!"), result.cross_check.verdict) == (1, "confirmed")


BREAKAGES = {
    "attention ignores the window": (
        "stale-page-reuse",
        attention,
        "launch",
        lambda real: lambda *args, **constants: real(*args, **{**constants, "WINDOW": 0}),
    ),
    "the write swaps K and V": (
        "stale-page-reuse",
        write,
        "write_kv",
        lambda real: lambda cache, key, value, *rest: real(cache, value, key, *rest),
    ),
    "the ring stores its keys negated": (
        "ring-overwrite",
        ring,
        "write_rows",
        lambda real: lambda cache, batch, keys: real(cache, batch, -keys),
    ),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
@pytest.mark.parametrize("flag", ["", "--fixed"])
def test_a_broken_kernel_disagrees(breakage, flag, monkeypatch):
    name, module, function, broken = BREAKAGES[breakage]
    monkeypatch.setattr(module, function, broken(getattr(module, function)))
    ran = command(f"run {name} {flag} --cross-check --json")
    assert (ran.status, json.loads(ran.out)["cross_check"]["verdict"]) == (3, "disagree")


@pytest.mark.parametrize(
    "name",
    [
        *("stale-page-reuse", "ring-overwrite", "block-size-mismatch", "kv-dtype-inferred"),
        *("kv-scales-ignored", "preempted-prefix-hit", "int32-page-offset", "table-too-narrow"),
        *("failed-load-counted", "remote-pages-local-ratio", "lookahead-breaks-pairing"),
        *("lookahead-not-allocated", "warm-up-residue", "stale-state-first-token"),
        *("zeroing-spills", "truncated-media-hash", "shared-layer-own-scale"),
    ],
)
def test_a_blinded_sanitizer_disagrees(name, monkeypatch):
    hide(monkeypatch)
    monkeypatch.setattr("sim.sanitizer.sanitizer.check_geometry", lambda groups, blocks: [])
    ran = command(f"run {name} --cross-check --json")
    result = json.loads(ran.out)
    assert (ran.status, result["status"]) == (3, "clean")
    assert result["cross_check"]["verdict"] == "disagree"


def test_a_false_alarm_disagrees(monkeypatch):
    plant(monkeypatch, "wrong-read", lambda event: isinstance(event, Read))
    assert check("stale-page-reuse", fixed=True).verdict == "disagree"


@pytest.mark.usefixtures("small_budget")
class TestSlicesOfALongRun:
    def test_they_confirm_every_finding(self):
        result = sim.run(
            sim.load("stale-page-reuse", settings=TRAFFIC), cross_check=True, keep_going=True
        )
        assert (result.cross_check.verdict, result.cross_check.whole_run) == ("confirmed", False)

    def test_they_are_clean_with_the_fix(self):
        result = check("stale-page-reuse", fixed=True, settings=TRAFFIC)
        assert (result.verdict, result.whole_run) == ("clean", False)

    def test_they_expose_a_blinded_sanitizer(self, monkeypatch):
        hide(monkeypatch)
        assert check("stale-page-reuse", settings=TRAFFIC).verdict == "disagree"

    def test_they_expose_a_zeroing_kernel_that_does_nothing(self, monkeypatch):
        monkeypatch.setattr(zero, "zero_pages", lambda pool, blocks: None)
        assert check("stale-page-reuse", fixed=True, settings=TRAFFIC).verdict == "disagree"


@pytest.mark.parametrize("group", [full(16, "fp8"), sliding(16, 300)])
def test_one_wrong_slot_in_a_long_prefill_cannot_hide(group, monkeypatch):
    length = 30_000 if group["kind"] == "full" else 3000
    real = recorder.Recorder.record

    def record(self, event, predicted):
        real(self, event, predicted)
        if isinstance(event, Write):  # Behind the sanitizer's back, one slot gets a rejected draft.
            real(self, replace(event, start=1234, stop=1235, rejected_from=1234), predicted)

    monkeypatch.setattr(recorder.Recorder, "record", record)
    built = scenario([group], [(length, 1)], num_blocks=2000, max_num_batched_tokens=length)
    assert sim.run(built, cross_check=True).cross_check.verdict == "disagree"


def test_a_pool_too_large_to_allocate_is_renumbered(monkeypatch):
    monkeypatch.setattr(stream, "MAX_POOL_BYTES", 0)
    assert check("stale-page-reuse").verdict == "confirmed"


def test_block_sizes_with_no_common_page_are_refused_at_once():
    with pytest.raises(sim.InputError, match="cannot cross-check block sizes 1009, 1013"):
        sim.run(scenario([full(1009), full(1013)], [(5, 5)]), cross_check=True)


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize("seed", range(10))
def test_random_scenarios_never_disagree(seed):
    rng = Random(seed)
    result = sim.run(random_scenario(rng), cross_check=True, keep_going=rng.random() < 0.5)
    assert result.cross_check.verdict != "disagree", result.cross_check.message


def test_mamba_states_and_copies_are_cross_checked(tmp_path, monkeypatch):
    path = ROOT / "tests/data/recordings/extra/mamba-partial-hit-copies.json"
    recording = json.loads(path.read_text())
    short = tmp_path / "short.json"
    short.write_text(json.dumps(recording | {"steps": recording["steps"][:4], "end": "stopped"}))
    assert sim.audit(short, cross_check=True).cross_check.verdict == "clean"
    with monkeypatch.context() as broken:
        broken.setattr(state, "copy_pages", lambda pool, copies: None)
        assert sim.audit(short, cross_check=True).cross_check.verdict == "disagree"
    recording["steps"][2]["copies"] = []
    short.write_text(json.dumps(recording))
    result = sim.audit(short, cross_check=True)
    assert (result.findings[0].kind, result.cross_check.verdict) == ("wrong-read", "confirmed")


def test_reading_back_ones_own_write_to_the_null_block_is_latent(tmp_path):
    path = tmp_path / "out.json"
    sim.run(scenario([full()], [(6, 1)]), record=path)
    path.write_text(path.read_text().replace('"r0":[[1,2]]', '"r0":[[1,0]]'))
    result = sim.audit(path, cross_check=True)
    assert [finding.kind for finding in result.findings] == ["wild-write", "wrong-read"]
    assert result.cross_check.verdict == "latent"


def test_a_write_to_a_ring_without_a_block_is_refused(tmp_path):
    path = tmp_path / "out.json"
    sim.run(scenario([{"kind": "ring", "compress_ratio": 2}], [(6, 1)]), record=path)
    path.write_text(path.read_text().replace('"r0":[[1]]', '"r0":[[]]'))
    result = sim.audit(path, cross_check=True)
    assert (result.findings[0].kind, result.cross_check.verdict) == ("wild-write", "confirmed")
