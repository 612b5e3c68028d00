"""`--kernels vllm`: the cross-check on the installed vLLM's own write and attention."""

import json
import os
import re
from collections import defaultdict

import pytest

import sim
from kvsan_kernels import attention, vllm, write
from sim.config.bundled import bundled_scenarios
from sim.report.markdown import result_markdown
from sim.report.terminal import plain_text
from sim.report.verdicts import Case, markdown
from tests.replay.planting import hide
from tests.support import command, full, ring, scenario, sliding

pytestmark = pytest.mark.skipif(
    not (vllm.installed() or os.environ.get("KVSAN_REQUIRE_VLLM")), reason="vLLM is not installed"
)


@pytest.fixture
def vllm_alone(monkeypatch):
    monkeypatch.setattr(attention, "launch", None)
    monkeypatch.setattr(write, "launch", None)


def check(words):
    ran = command(f"{words} --kernels vllm --json")
    return ran.status, json.loads(ran.out)["cross_check"]


@pytest.mark.usefixtures("vllm_alone")
def test_it_masks_at_the_load_and_so_agrees_with_exact_loads():
    status, exact = check("run stale-page-reuse --set kernel.loads=exact")
    assert (status, exact["verdict"], exact["unsupported"]) == (0, "clean", [])
    assert exact["kernels"].startswith("vllm 0.")
    status, page = check("run stale-page-reuse")
    assert (status, page["verdict"], "mask at the load" in page["message"]) == (0, "latent", True)


@pytest.mark.usefixtures("vllm_alone")
def test_it_confirms_a_wrong_read_in_a_recording(tmp_path):
    sim.run("preempted-prefix-hit", record=tmp_path / "run.json")
    status, result = check(f"audit {tmp_path}/run.json")
    assert (status, result["verdict"]) == (1, "confirmed")


@pytest.mark.usefixtures("vllm_alone")
def test_it_exposes_a_blinded_sanitizer(monkeypatch):
    hide(monkeypatch)
    status, result = check("run preempted-prefix-hit")
    assert (status, result["verdict"]) == (3, "disagree")


def test_a_kernel_that_does_load_stale_bytes_disagrees(monkeypatch):
    def loading_pages(*batch, **options):
        return attention.paged_attention(*batch, **options | {"loads": "page"})

    monkeypatch.setattr(vllm, "paged_attention", loading_pages)
    assert check("run stale-page-reuse")[0] == 3


@pytest.mark.usefixtures("vllm_alone")
def test_it_serves_the_batched_replay(monkeypatch, device):
    monkeypatch.setattr("sim.replay.recorder.STREAMED_POOL_BYTES", {device: 1 << 30})
    chunked = {"kind": "chunked_local", "block_size": 4, "chunk": 8, "dtype": "fp8"}
    built = scenario([sliding(4, 5), chunked], [(9, 3), (6, 2)], speculative={"k": 1})
    result = sim.run(built, kernels="vllm").cross_check
    assert (result.verdict, result.whole_run) == ("clean", True)


def test_what_it_cannot_run_is_named():
    built = scenario([full(4, "int8"), ring(4, 2)], [(5, 2)])
    result = sim.run(built, kernels="vllm")
    check = result.cross_check
    assert (check.verdict, result.status, result.exit_status) == ("clean", "unchecked", 2)
    assert [why.split(" take no ")[1] for why in check.unsupported] == ["rings", "int8 cache"]
    assert "clean on a mix of kvsan's and vLLM" in plain_text(result)


def test_the_table_expects_stale_pages_to_be_latent(tmp_path):
    without_variants = bundled_scenarios()["stale-page-reuse"].read_text().partition("[variants")[0]
    (tmp_path / "stale.toml").write_text(without_variants)
    ran = command(f"cross-check {tmp_path}/stale.toml --kernels vllm --json")
    verdicts = [row["cross_check"]["verdict"] for row in json.loads(ran.out)["rows"]]
    assert (ran.status, verdicts) == (0, ["latent", "clean"])


def test_it_reads_what_was_loaded_and_never_meets_a_dummy_tokens_junk():
    ran = command("cross-check zeroing-races-offload dummy-step-null-block --kernels vllm --json")
    verdicts = [row["cross_check"]["verdict"] for row in json.loads(ran.out)["rows"]]
    assert (ran.status, verdicts) == (0, ["confirmed", "clean", "latent", "clean"])


def test_a_nan_from_a_stand_in_is_not_laid_to_vllm():
    mla = sim.load("stale-page-reuse", settings={"config.groups.0.mla": True})
    check = sim.run(mla, kernels="vllm").cross_check
    assert (check.verdict, check.confirmed_on) == ("confirmed", "kvsan")


@pytest.mark.parametrize(
    ("name", "words", "cell"),
    [
        ("preempted-prefix-hit", r"confirmed on vLLM \S+'s own Triton kernels", "vLLM's"),
        ("stale-page-reuse", r"latent on vLLM \S+'s own Triton kernels", "vLLM's"),
        ("stale-page-tail", "confirmed on kvsan's kernels", "kvsan's"),
    ],
)
def test_the_three_kinds_of_evidence_are_told_apart(name, words, cell):
    result = sim.run(name, kernels="vllm")
    assert re.search(words, plain_text(result))
    assert re.search(words, result_markdown(result, "", None))
    table = markdown(defaultdict(str), [Case(result, None, False, frozenset())])
    assert re.search(rf"\| {result.cross_check.verdict} *\| {cell} *\|", table)
    assert ("a stale page is latent" in table) == (name == "stale-page-tail")
