"""The fuzzer finds faults from a design alone, raises no false alarm, and loses nothing."""

import json
import signal
import subprocess
import sys
import time
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings

import sim
from sim.search import trial
from sim.search.choices import Choices, mutated
from sim.search.generate import generate
from sim.search.space import Space, load_base
from tests.support import ROOT, command

ONLY_THE_DESIGN = {
    "stale-page": """
        design.zeroing = "mamba"
        config.groups = [
          { kind = "full", block_size = 32, dtype = "fp8" },
          { kind = "sliding", block_size = 16, window = 16 },
        ]""",
    "ring-overwrite": """
        design.ring_sizing = "one-group"
        config.groups = [{ kind = "full" }, { kind = "ring", compress_ratio = 4 }]""",
    "bad-scale": """
        design.scale_calibration = "ignored"
        config.groups = [{ kind = "full", dtype = "fp8" }]""",
    "dtype-mismatch": """
        design.dtype_resolution = "option-ungated-indexer"
        config.groups = [{ kind = "full", mla = true, indexer_dtype = "bf16" }]""",
}


def fuzz(arguments, folder):
    ran = command(f"fuzz --jobs 1 --json --out {folder} {arguments}")
    return ran.status, json.loads(ran.out)


def design_file(folder, text):
    (folder / "design.toml").write_text(text)
    return folder / "design.toml"


@pytest.mark.parametrize("kind", ONLY_THE_DESIGN)
def test_a_fault_is_found_from_its_design_and_its_remedy_is_clean(kind, tmp_path):
    path = design_file(tmp_path, ONLY_THE_DESIGN[kind])
    status, found = fuzz(f"{path} --cases 150", tmp_path / "out")
    (failure,) = found["failures"]
    assert (status, failure["kind"]) == (1, kind)
    assert failure["requests"] <= 3
    assert [str(file) for file in (tmp_path / "out").iterdir()] == [failure["scenario"]]
    assert sim.run(failure["scenario"]).outcome == kind
    assert sim.run(sim.load(failure["scenario"], fixed=True)).status == "clean"
    assert sim.load(failure["scenario"]).config.groups == load_base(str(path)).config.groups


def test_the_fault_in_vllms_scheduler_is_found_with_no_scenario(tmp_path):
    _, found = fuzz("--cases 30000 --max-failures 1 --seed 11", tmp_path)
    (failure,) = found["failures"]
    assert failure["remedy"] == "design.preempted_keys=drop-unwritten"
    assert {"priority", "prefix caching"} <= set(failure["features"])


def test_the_sound_design_is_clean_and_every_path_is_reached(tmp_path):
    status, found = fuzz("--set design.preset=sound --cases 1500", tmp_path / "out")
    assert (status, found["failures"]) == (0, [])
    assert found["cases"] > 1400
    assert min(found["paths"].values()) > 10
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["stale-page-reuse", "ring-overwrite", "kv-scales-ignored"])
def test_a_fixed_scenario_is_clean(name, tmp_path):
    assert fuzz(f"{name} --fixed --set config.policy=fcfs --cases 150", tmp_path)[0] == 0


@pytest.mark.parametrize(
    "setting",
    [
        "config.num_blocks=6",
        "config.max_num_batched_tokens=2",
        'config.groups=[{kind="full"},{kind="mamba",speculative_blocks=1}]',
    ],
)
def test_a_limit_that_the_user_pins_is_no_fault(setting, tmp_path):
    arguments = f"stale-page-reuse --set design.preset=sound --set '{setting}' --cases 200"
    if "groups" in setting:
        arguments += " --set config.speculative.k=1"
    status, found = fuzz(arguments, tmp_path)
    assert (status, found["cases"] > 0) == (0, True)


def test_a_known_failure_is_counted_and_hides_no_other(tmp_path):
    _, first = fuzz("stale-page-reuse --cases 50", tmp_path / "known")
    status, again = fuzz(f"stale-page-reuse --cases 50 --known {tmp_path}/known", tmp_path / "new")
    assert (status, again["failures"]) == (0, [])
    assert again["known"][0]["cases"] == first["failures"][0]["cases"]
    other = fuzz(f"ring-overwrite --cases 100 --known {tmp_path}/known", tmp_path / "new")
    assert other[0] == 1
    worse = f"stale-page-reuse --set design.zeroing=never --cases 50 --known {tmp_path}/known"
    assert fuzz(worse, tmp_path / "new")[0] == 1


def test_two_faults_of_one_design_are_told_apart(tmp_path):
    both = "--set design.zeroing=never --set design.ring_sizing=one-group --cases 500"
    remedies = {failure["remedy"] for failure in fuzz(both, tmp_path)[1]["failures"]}
    assert remedies >= {"design.zeroing=mixed-precision", "design.ring_sizing=widen-capped"}


def test_crashes_at_two_lines_are_two_failures(tmp_path, monkeypatch):
    def broken(self, request):
        if request.prompt_length % 2:
            raise KeyError
        raise KeyError

    monkeypatch.setattr("sim.engines.builtin.scheduler.Scheduler.add_request", broken)
    failures = fuzz("--set config.max_model_len=99 --cases 20", tmp_path)[1]["failures"]
    places = {failure["message"].rpartition("(")[2] for failure in failures}
    assert {place.partition(":")[0] for place in places} == {"test_fuzz.py"}
    assert len(places) == 2


def test_a_seed_gives_the_same_cases_on_any_number_of_workers(tmp_path):
    def outcome(arguments):
        found = fuzz(f"--set design.preset=sound --cases 600 {arguments}", tmp_path)[1]
        return found["cases"], found["paths"], found["combinations"]

    assert outcome("--seed 3") == outcome("--seed 3 --jobs 2") != outcome("--seed 4")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_search_keeps_what_it_found(how, tmp_path):
    words = f"-m sim fuzz ring-overwrite --seconds 100 --jobs 2 --json --out {tmp_path}".split()
    with subprocess.Popen(
        [sys.executable, *words],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while process.poll() is None and not list(tmp_path.glob("*.toml")):
            time.sleep(0.05)
        time.sleep(0.1)
        process.send_signal(how)
        out, err = process.communicate(timeout=60)
    found = json.loads(out)
    assert process.returncode in (130, -signal.SIGINT)  # A shell shows both as 130.
    assert (found["interrupted"], b"Traceback" in err) == (True, False)
    assert sim.run(found["failures"][0]["scenario"]).outcome == "ring-overwrite"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--set config.polcy=priority", "did you mean 'policy'"),
        ("--set config.groups=3", "config.groups: expected a list"),
        ("--set workload.trace=a.csv", "makes its own requests"),
        ("--fixed", "need a SCENARIO"),
        ("--seconds nan", "no duration"),
        ("--out README.md", "is not a folder"),
        ("--known nowhere.toml", "no such file"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    ran = command(f"fuzz --jobs 1 --cases 50 {arguments}")
    assert (ran.status, cause in ran.err) == (2, True)


def test_a_choice_sequence_makes_its_case_again_and_a_mutant_stays_near():
    kept = 0
    for seed in range(50):
        choose = Choices.seeded(Random(seed))
        case = generate(choose, Space())
        assert generate(Choices.seeded(Random(-1), choose.made), Space()) == case
        mutant = generate(Choices.seeded(Random(0), mutated(choose.made, Random(seed))), Space())
        kept += mutant["config"]["groups"] == case["config"]["groups"]
    assert 25 < kept < 50


def test_the_strategies_give_cases_that_start_and_meet_a_fault():
    outcomes = set()

    @settings(max_examples=150)
    @given(sim.strategies.scenarios("ring-overwrite", settings={"config.policy": "fcfs"}))
    def run(scenario):
        assert scenario.config.policy == "fcfs"
        outcomes.add(sim.run(scenario).outcome)

    run()
    assert outcomes == {"clean", "ring-overwrite"}


@settings(max_examples=20)
@given(sim.strategies.scenarios("ring-overwrite", settings={"design.preset": "sound"}))
def test_a_preset_replaces_the_design_of_a_strategys_base(scenario):
    assert scenario.design.ring_sizing == "widen-capped"


def test_a_strategy_that_can_make_nothing_says_why():
    with pytest.raises(sim.InputError, match="did you mean 'policy'"):
        sim.strategies.documents(settings={"config.polcy": "fcfs"})


def test_shrinking_ends_with_the_time_however_slow_a_run_is(tmp_path, monkeypatch):
    """The clock is made up: every run of a case takes one second."""
    now, real = [0.0], trial.observed_run

    def slow(*arguments, **options):
        now[0] += 1
        return real(*arguments, **options)

    monkeypatch.setattr(trial, "observed_run", slow)
    clock = SimpleNamespace(time=lambda: now[0], monotonic=lambda: now[0])
    for name in ("fuzz", "batch", "shrinker", "workers"):
        monkeypatch.setattr(f"sim.search.{name}.time", clock)
    ran = command(f"fuzz ring-overwrite --seconds 200 --jobs 1 --out {tmp_path} --json")
    assert (ran.status, 200 <= now[0] <= 230) == (1, True), now


@pytest.mark.parametrize("pinned", [{"config.speculative.k": 3}, {"config.speculative": {"k": 3}}])
def test_checkpoints_are_drawn_only_for_blocks_above_the_pinned_drafts(pinned):
    cases = [generate(Choices.seeded(Random(n)), Space(pinned, "vllm")) for n in range(300)]
    groups = [group for case in cases for group in case["config"]["groups"]]
    assert min(one["block_size"] for one in groups if "checkpoint_alignment" in one) > 3
