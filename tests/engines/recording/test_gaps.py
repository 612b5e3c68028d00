"""An audit says clean only of what the recording lets it see, and guesses at nothing."""

import json
from random import Random

import pytest

import sim
from sim.config.load import parse
from sim.config.write import as_document
from tests.support import RECORDINGS, ROOT, command, full, mamba, scenario, sliding


def edited(tmp_path, case, edit):
    path = tmp_path / "run.json"
    sim.run(case, record=path)
    recording = json.loads(path.read_text())
    edit(recording)
    path.write_text(json.dumps(recording))
    return path


@pytest.mark.parametrize(
    ("name", "status", "outcome"),
    [
        ("zero-null-block", 1, "wild-write"),
        ("copy-to-null-block", 1, "wild-write"),
        ("null-block-is-free", 1, "pool-accounting"),
        ("leak-while-busy", 1, "pool-accounting"),
        ("batch-over-limit", 1, "index-overflow"),
        ("no-steps", 2, "unchecked"),
        ("accepted-left-out", 0, "clean"),
    ],
)
def test_another_engines_recording_gets_its_verdict(name, status, outcome):
    path = ROOT / f"tests/data/audit/{name}.json"
    assert (command(f"audit {path}").status, sim.audit(path).outcome) == (status, outcome)


@pytest.mark.parametrize("name", ["zero-null-block", "leak-while-busy"])
def test_run_does_not_pass_a_faulty_recording_that_it_would_schedule_soundly(name):
    ran = command(f"run tests/data/audit/{name}.json --json")
    assert (ran.status, json.loads(ran.out)["engine"]) == (1, "recording")
    assert sim.run(ROOT / f"tests/data/audit/{name}.json").status == "findings"


@pytest.mark.parametrize(("change", "claim"), [(0, None), (-1, "leaked"), (1, "freed twice")])
def test_a_count_of_free_blocks_is_held_to_the_tables(tmp_path, change, claim):
    def keep_only_counts(recording):
        for step in recording["steps"]:
            del step["free_queue"]
        recording["steps"][1]["num_free"] += change

    findings = sim.audit(edited(tmp_path, scenario([full()], [(6, 4)]), keep_only_counts)).findings
    assert [claim in finding.message for finding in findings] == [True] * bool(claim)


def test_a_deferred_free_is_excused_for_one_step_and_no_longer(tmp_path):
    requests = [{"prompt": [[1, 5]], "max_tokens": 9, "stop_after": 1}, (3, 9)]
    case = scenario([full()], requests, async_scheduling=True, defer_block_free=True)
    assert sim.audit(edited(tmp_path, case, id)).status == "clean"

    def never_free(recording):
        for step in recording["steps"]:
            step["free_queue"] = [block for block in step["free_queue"] if block != 1]
            del step["num_free"]

    (found,) = sim.audit(edited(tmp_path, case, never_free)).findings
    assert (found.step, found.block) == (2, 1)


@pytest.mark.parametrize(
    ("name", "group", "key", "value", "kind"),
    [
        ("ring-overwrite", 1, "compress_ratio", 4, "ring-overwrite"),
        ("stale-page-reuse", 0, "dtype", "fp8", "stale-page"),
    ],
)
def test_a_key_that_hides_a_fault_is_asked_for(tmp_path, name, group, key, value, kind):
    path = edited(tmp_path, name, lambda recording: recording["config"]["groups"][group].pop(key))
    result, dotted = sim.audit(path), f"config.groups.{group}.{key}"
    assert (result.status, dotted in result.unchecked[0].advice) == ("unchecked", True)
    assert sim.audit(path, settings={dotted: value}).outcome == kind


def test_a_missing_block_size_is_never_guessed(tmp_path):
    case = scenario([full(4)], [(6, 4)])
    path = edited(
        tmp_path, case, lambda recording: recording["config"]["groups"][0].pop("block_size")
    )
    ran = command(f"audit {path} --json")
    assert (ran.status, json.loads(ran.out)["status"]) == (2, "unchecked")


def test_a_ring_of_vllm_is_read_by_the_ratio_that_its_size_implies():
    (path,) = (path for path in RECORDINGS if path.stem == "ring-b")
    groups = json.loads(path.read_text())["config"]["groups"]
    key = f"config.groups.{[group['kind'] for group in groups].index('ring')}.compress_ratio"
    reads = [sim.audit(path, settings={key: ratio}).stats.slots_read for ratio in (1, 4)]
    assert reads[0] < reads[1] == sim.audit(path).stats.slots_read


def drafting(rng):
    keys = {
        "async_scheduling": rng.random() < 0.5,
        "prefix_caching": rng.random() < 0.5,
        "speculative": {"k": rng.randint(1, 3)},
        "max_num_batched_tokens": rng.choice([9, 64]),
        "num_blocks": rng.choice([26, 64]),
    }
    requests = [(rng.randint(1, 9), rng.randint(4, 16)) for _ in range(3)]
    groups = [full(), rng.choice([sliding(), mamba(4)])]
    return parse(as_document(scenario(groups, requests, **keys)) | {"seed": rng.randrange(99)})


@pytest.mark.parametrize("dropped", [(), ("emitted",)])
def test_acceptance_that_is_left_out_is_derived_or_asked_for_and_never_drawn(tmp_path, dropped):
    def forget(recording):
        recording["seed"] += 1
        for step in recording["steps"]:
            for key in dropped:
                del step[key]
            for row in step["scheduled"]:
                row.pop("accepted", None)

    outcomes = []
    for seed in range(40):
        case = drafting(Random(seed))
        ran = command(f"audit {edited(tmp_path, case, forget)} --json")
        result = json.loads(ran.out)
        outcomes.append(result["status"])
        if result["status"] == "unchecked":
            assert "accepted" in result["error"]
    assert set(outcomes) <= {"clean", "unchecked"}
    assert outcomes.count("clean") >= (15 if dropped else 40)


def with_checkpoint(tmp_path, first_step, **group):
    """One row of 10 tokens leaves the state after 8 in block 4, and a second request hits it."""
    second = {"id": "b", "computed": 8, "tokens": 1, "admitted": True}
    recording = {
        "config": {
            "num_blocks": 9,
            "groups": [full(), mamba(4, mode="align", dtype="bf16", **group)],
        },
        "requests": [
            {"id": "a", "prompt": [[1, 10]], "max_tokens": 1},
            {"id": "b", "prompt": [[1, 9]], "max_tokens": 1},
        ],
        "steps": [
            {"step": 0, "scheduled": [{"id": "a", "computed": 0, "tokens": 10, "admitted": True}]}
            | {"finished": ["a"], **first_step},
            {"step": 1, "scheduled": [second], "tables": {"b": [[1, 2, 6], [0, 4, 7]]}}
            | {"finished": ["b"]},
        ],
    }
    (tmp_path / "run.json").write_text(json.dumps(recording))
    return tmp_path / "run.json"


IN_THE_TABLE = {"tables": {"a": [[1, 2, 3], [0, 4, 5]]}}
DETACHED = {"tables": {"a": [[1, 2, 3], [0, 0, 5]]}}


@pytest.mark.parametrize(
    ("first_step", "group", "outcome"),
    [
        (IN_THE_TABLE, {}, "clean"),
        (IN_THE_TABLE, {"checkpoint_alignment": 0}, "wrong-read"),
        (IN_THE_TABLE | {"checkpoints": [["a", 1, 8, 4]]}, {}, "clean"),
        (IN_THE_TABLE | {"checkpoints": [["a", 1, 7, 4]]}, {}, "wrong-read"),
        (DETACHED, {}, "wrong-read"),
        (DETACHED | {"checkpoints": [["a", 1, 8, 4]]}, {}, "clean"),
        (DETACHED | {"checkpoints": [["a", 1, 8, 3]]}, {}, "pool-accounting, wild-write"),
    ],
)
def test_a_prefill_checkpoint_is_a_state_like_any_other(tmp_path, first_step, group, outcome):
    assert sim.audit(with_checkpoint(tmp_path, first_step, **group)).outcome == outcome


def test_a_checkpoint_outside_its_row_is_bad_input(tmp_path):
    path = with_checkpoint(tmp_path, DETACHED | {"checkpoints": [["a", 1, 12, 4]]})
    with pytest.raises(
        sim.InputError, match="step 0: checkpoints: no row of 'a' computes token 12"
    ):
        sim.audit(path)
