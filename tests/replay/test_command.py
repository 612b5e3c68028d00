"""`cross-check`: one table for many scenarios."""

import json

import pytest
import torch
import triton

import sim
from kvsan_kernels import vllm
from sim.config.bundled import bundled_scenarios
from tests.replay.planting import hide
from tests.support import command

WITHOUT_NUMERIC_EFFECT = {
    "capacity-counts-null-block",
    "leak-after-aborted-load",
    "preemption-frees-nothing",
}

TINY = """
name = "a|b\\u001b[31m"
config = { num_blocks = 4, groups = [{ kind = "full", block_size = 4 }] }
requests = [{ prompt = [[1, 3]], max_tokens = 1 }]
"""


@pytest.fixture
def tiny(tmp_path):
    (tmp_path / "tiny.toml").write_text(TINY)
    return tmp_path / "tiny.toml"


@pytest.mark.parametrize("name", bundled_scenarios())
def test_bundled_faults_are_confirmed_and_their_fixes_clean(name, device):
    ran = command(f"cross-check {name} --json")
    table = json.loads(ran.out)
    assert (ran.status, table["device"], table["triton"]) == (0, device, triton.__version__)
    faulty, fixed, *variants = (row["cross_check"] for row in table["rows"])
    due = "not-applicable" if name in WITHOUT_NUMERIC_EFFECT else "confirmed"
    assert (faulty["verdict"], fixed["verdict"]) == (due, "clean")
    assert fixed["launches"] > 0
    assert len(variants) == 2 * bundled_scenarios()[name].read_text().count("[variants.")
    assert {check["verdict"] for check in variants} <= {"confirmed", "clean", "not-applicable"}


def test_with_no_name_it_takes_those_that_are_bundled(tiny, monkeypatch):
    monkeypatch.setattr("sim.cli.cross_check.bundled_scenarios", lambda: {str(tiny): tiny})
    assert len(json.loads(command("cross-check --json").out)["rows"]) == 1


def test_the_file_holds_the_table_and_a_name_stays_text(tiny, tmp_path):
    ran = command(f"cross-check {tiny} --out {tmp_path}/table.md")
    assert (ran.status, ran.out) == (0, (tmp_path / "table.md").read_text())
    assert f"torch {torch.__version__}" in ran.out
    assert (r"| a\|b" in ran.out, "\x1b" in ran.out) == (True, False)


@pytest.mark.parametrize("out", ["tiny.toml", "absent/table.md", "."])
def test_a_bad_output_is_refused_before_any_run(out, tiny, monkeypatch):
    monkeypatch.delattr("sim.run")
    assert command(f"cross-check {tiny} --out {tiny.parent / out}").status == 2
    assert tiny.read_text() == TINY


def test_an_expected_finding_that_does_not_come_exits_1(tiny):
    tiny.write_text(TINY + 'expect.finding = "stale-page"')
    ran = command(f"cross-check {tiny}")
    assert (ran.status, "NO: the scenario expects a stale-page" in ran.out) == (1, True)


def test_a_variant_with_a_finding_that_nobody_expects_exits_1(tiny):
    groups = '[{ kind = "full", block_size = 4, dtype = "fp8", v_range = 9e3 }]'
    tiny.write_text(f"{TINY}[variants.wide.config]\ngroups = {groups}")
    ran = command(f"cross-check {tiny} --json")
    rows = [(row["outcome"], row["as_due"]) for row in json.loads(ran.out)["rows"]]
    assert (ran.status, rows) == (1, [("clean", True), ("bad-scale", False)])


def test_a_row_that_could_not_be_looked_at_exits_2(tiny):
    tiny.write_text(TINY.partition("requests")[0])
    ran = command(f"cross-check {tiny}")
    assert (ran.status, "unchecked: everything but start-up" in ran.out) == (2, True)


def test_the_table_is_printed_although_its_file_cannot_be_written(tiny, monkeypatch):
    folder, run = tiny.parent / "results", sim.run
    folder.mkdir()
    monkeypatch.setattr(sim, "run", lambda *given, **how: folder.rmdir() or run(*given, **how))
    ran = command(f"cross-check {tiny} --out {folder}/table.md")
    assert (ran.status, "| clean " in ran.out, "cannot write" in ran.err) == (2, True, True)


def test_a_disagreement_exits_3_and_says_where(tiny, monkeypatch):
    tiny.write_text(TINY.replace("block_size = 4", 'block_size = 4, dtype = "fp8", v_range = 9e3'))
    hide(monkeypatch)
    ran = command(f"cross-check {tiny}")
    assert (ran.status, "r0's read at step 0 in group 0 has no finding" in ran.out) == (3, True)


@pytest.mark.skipif(vllm.installed(), reason="vLLM is installed")
@pytest.mark.parametrize("words", ["cross-check", "run stale-page-reuse"])
def test_asking_for_the_kernels_of_a_missing_vllm_is_an_error(words):
    ran = command(f"{words} --kernels vllm")
    assert (ran.status, "vLLM is not installed" in ran.err) == (2, True)


def test_a_stray_write_is_followed_until_something_reads_it():
    stopped = json.loads(command("run dummy-step-null-block --cross-check --json").out)
    followed = json.loads(command("cross-check dummy-step-null-block --json").out)["rows"][0]
    verdicts = stopped["cross_check"]["verdict"], followed["cross_check"]["verdict"]
    assert verdicts == ("latent", "confirmed")


def test_a_device_without_a_cross_check_says_that_no_kernel_ran(tiny):
    assert "no kernel ran" in command(f"run {tiny} --device cuda").err
