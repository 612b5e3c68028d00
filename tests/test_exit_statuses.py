"""One rule for every command: 0 looked and holds, 1 a fault, 2 could not look."""

import json
import shlex

import pytest

import sim
from tests.support import ROOT, command, full, mamba, scenario

STORED = ROOT / "tests/data/version-1"
POOL = """
[config]
num_blocks = 64
max_model_len = 40
groups = [{ kind = "full", block_size = 4 }]
"""
SWEEP = "sweep ring-overwrite --jobs 1 --grid"


def verdict(arguments):
    ran = command(f"{arguments} --json")
    return ran.status, json.loads(ran.out).get("status")


@pytest.fixture
def pool(tmp_path):
    (tmp_path / "pool.toml").write_text(POOL)
    return tmp_path / "pool.toml"


@pytest.mark.parametrize(
    ("rows", "due"),
    [
        ([(9, 3), (9, 3)], (0, "clean")),
        ([(9, 3), (0, 0)], (0, "clean")),
        ([(9, 3), (99, 3)], (2, "unchecked")),
        ([(99, 3)], (2, "unchecked")),
        ([(9, 0)], (2, "unchecked")),
    ],
)
def test_a_request_that_is_left_out_is_unchecked(tmp_path, pool, rows, due):
    trace = tmp_path / "trace.csv"
    lines = (
        f"2024-01-01 00:00:0{at},{prompt},{output}\n" for at, (prompt, output) in enumerate(rows)
    )
    trace.write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n" + "".join(lines))
    assert verdict(f"run {pool} --trace {trace}") == due
    assert command(f"sweep {pool} --trace {trace} --grid seed=1,2 --jobs 1").status == due[0]


@pytest.mark.parametrize("form", ["", "--format markdown", "--html {}/page.html"])
def test_no_report_calls_an_unchecked_run_clean(tmp_path, pool, form):
    ran = command(f"run {pool} {form.format(tmp_path)}")
    assert (ran.status, "clean" in ran.out) == (2, False)
    assert "there are no requests" in ran.out
    assert "let fuzz make them" in ran.out


def test_assert_clean_fails_on_an_unchecked_run(pool):
    with pytest.raises(AssertionError, match="unchecked"):
        sim.assert_clean(sim.run(pool))


def test_states_that_are_not_followed_are_unchecked_by_every_command(tmp_path):
    case = scenario([mamba(2)], [(3, 6)], prefix_caching=True, speculative={"k": 2})
    path = tmp_path / "run.json"
    assert sim.run(case, record=path).status == "unchecked"
    drafts = "--set config.speculative.k=2 --set config.prefix_caching=true"
    for arguments in (
        f"audit {path}",
        f"prove {path} --requests 1 --prompt 2 --output 2 --jobs 1",
        f"fuzz {path} {drafts} --set transfer=null --cases 10 --jobs 1 --out {tmp_path}",
    ):
        assert verdict(arguments) == (2, "unchecked"), arguments


def test_an_expected_finding_excuses_no_other(tmp_path):
    text = (ROOT / "scenarios/zeroing-spills.toml").read_text()
    (tmp_path / "narrow.toml").write_text(text.replace('also = ["wrong-read"]', ""))
    assert command("run zeroing-spills").status == 0
    assert command(f"run {tmp_path}/narrow.toml").status == 1


def test_a_recording_fails_while_its_fault_is_there_and_passes_once_it_is_fixed():
    path = STORED / "ring-overwrite.recording.json"
    assert json.loads(path.read_text())["expect"]["finding"] == "ring-overwrite"
    assert command(f"run {path}").status == 1
    assert command(f"run {path} --set config.groups.1.block_size=8").status == 0


@pytest.mark.parametrize(
    "search",
    [
        "fuzz ring-overwrite --max-failures 1 --jobs 1 --out {}",
        "shrink ring-overwrite --out {}/small.toml",
        "prove ring-overwrite --requests 1 --jobs 1 --out {}/small.toml",
    ],
)
def test_a_replay_line_fails_while_its_fault_is_there_and_passes_once_it_is_fixed(tmp_path, search):
    lines = command(search.format(tmp_path)).out.splitlines()
    (words,) = (shlex.split(line) for line in lines if line.startswith("  replay "))
    replay = shlex.join(words[words.index("run") :])
    assert command(replay).status == 1
    assert command(f"{replay} --fixed").status == 0


@pytest.mark.parametrize(
    ("limits", "due"),
    [
        ("--cases 2", (2, "unchecked")),
        ("--seconds 0.001", (2, "unchecked")),
        ("--cases 500 --seconds 0.001", (2, "unchecked")),
        ("--cases 10", (0, "clean")),
    ],
)
def test_a_search_needs_enough_cases(tmp_path, limits, due):
    assert verdict(f"fuzz --set design.preset=sound {limits} --jobs 1 --out {tmp_path}") == due


def test_cases_that_cannot_start_do_not_count(tmp_path):
    keys = "--set design.preset=sound --set design.ring_sizing=assert-divides"
    found = json.loads(command(f"fuzz {keys} --cases 120 --jobs 1 --json --out {tmp_path}").out)
    assert (found["cases"], found["skipped"] > 0) == (120, True)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (f"{SWEEP} design.ring_sizing=one-group,widen", 0),
        (f"{SWEEP} design.ring_sizing=one-group,widen --fixed", 1),
        (f"{SWEEP} design.ring_sizing=widen --grid config.num_blocks=2,64", 1),
        (f"{SWEEP} design.ring_sizing=assert-divides --grid config.speculative.k=3,5", 1),
        ("run ring-overwrite --compare design.ring_sizing", 0),
        ("run ring-overwrite --compare design.zeroing --set config.num_blocks=2", 1),
        ("run ring-overwrite --compare design.zeroing --set requests=[]", 2),
        ("prove ring-overwrite --variant 13-drafts-on-848 --fixed", 1),
    ],
)
def test_many_runs_exit_as_the_worst_of_them(arguments, status):
    assert command(arguments).status == status


@pytest.mark.parametrize(("sizes", "key"), [("8,16", "status"), ("4,8", "rows")])
def test_a_point_of_a_sweep_that_cannot_run_is_unchecked(tmp_path, sizes, key):
    path = tmp_path / "run.json"
    sim.run(scenario([full(4), mamba(4)], [(3, 6)], prefix_caching=True), record=path)
    ran = command(f"sweep {path} --grid config.groups.1.block_size={sizes} --jobs 1 --json")
    assert (ran.status, key in json.loads(ran.out)) == (2, True)


def test_shrink_exits_as_its_scenario_would(tmp_path):
    out = f"--out {tmp_path}/small.toml"
    assert command(f"shrink ring-overwrite {out}").status == 0
    assert command(f"shrink ring-overwrite --set seed=1 {out}").status == 1
