"""A sweep's rows are those of single runs, in any format, whatever happened on the way."""

import csv
import json

import pytest

import sim
from sim.config.load import load
from sim.search import sweep as sweeping
from sim.search.sweep import _digest, parse_grid
from tests.support import command

GRID = "--grid design.ring_sizing=one-group,assert-divides --grid config.speculative.k=1..5..2"


def sweep(arguments, folder):
    return command(f"sweep ring-overwrite {GRID} --jobs 1 --out {folder}/rows.json {arguments}")


def test_each_row_is_what_run_gives(tmp_path):
    rows = json.loads(sweep("--json", tmp_path).out)["rows"]
    outcomes = ["clean", "ring-overwrite", "ring-overwrite", "clean", "clean", "refused"]
    assert [row["outcome"] for row in rows] == outcomes
    for row in rows:
        alone = sim.run(sim.load("ring-overwrite", settings=row["settings"])).to_json()
        assert (row["stats"], row["findings"]) == (alone["stats"], alone["findings"])
    assert json.loads((tmp_path / "rows.json").read_text())["rows"] == rows
    assert [path.name for path in tmp_path.iterdir()] == ["rows.json"]


def test_csv_keeps_a_formula_as_text(tmp_path):
    command(f"sweep ring-overwrite --grid 'name==1+1,b' --jobs 1 --out {tmp_path}/rows.csv")
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert [(row["name"], row["outcome"], row["ring_slots"]) for row in rows] == [
        ("'=1+1", "ring-overwrite", "4"),
        ("b", "ring-overwrite", "4"),
    ]


@pytest.fixture
def crash_after_four(monkeypatch, tmp_path):
    real, made = sweeping._run_cell, []

    def counted(job):
        made.append(job)
        if len(made) == 5:
            raise KeyboardInterrupt
        return real(job)

    monkeypatch.setattr(sweeping, "_run_cell", counted)
    assert sweep("", tmp_path).status == 130
    (journal,) = tmp_path.iterdir()
    with journal.open("a") as file:
        file.write('{"digest": "torn in mid-li')
    return made


def test_the_same_command_goes_on_after_a_crash(crash_after_four, tmp_path):
    resumed = json.loads(sweep("--json", tmp_path).out)
    assert (resumed["resumed"], len(crash_after_four)) == (4, 7)
    assert resumed["rows"] == json.loads(sweep("--json", tmp_path).out)["rows"]


def test_values_that_do_not_go_together_give_an_error_row(tmp_path):
    grid = "--grid config.groups.0.kind=full,sliding --grid config.groups.0.window=null,8"
    ran = command(f"sweep ring-overwrite --fixed {grid} --json --jobs 1 --out {tmp_path}/t")
    outcomes = [row["outcome"] for row in json.loads(ran.out)["rows"]]
    assert outcomes == ["clean", "error", "error", "clean"]
    assert "a sliding group needs this key" in " ".join((tmp_path / "t").read_text().split())


def test_the_spellings_of_an_axis():
    axes = ["a=1..3, 8", "b=[{k = 1}, [2, 3]]", "c=true,0.5,fp8,null", "d=-2..2..2"]
    values = [[1, 2, 3, 8], [{"k": 1}, [2, 3]], [True, 0.5, "fp8", None], [-2, 0, 2]]
    assert list(parse_grid(axes).values()) == values


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--grid design.zeroing=never,alwys", "did you mean 'always'"),
        ("--grid config.num_block=4,5", "did you mean 'num_blocks'"),
        ("--grid seed=1..1000000000000", "the limit is 20,000"),
        ("--grid seed=5..1", "is empty"),
        ("--grid seed=1,,2", "missing"),
        ("--grid seed", "KEY=VALUES"),
        ("--grid seed=1 --grid seed=2", "already"),
        ("--grid seed=1 --journal README.md", "no journal of a sweep"),
        ("--grid seed=1 --trace nowhere.csv", "no such file"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    ran = command(f"sweep ring-overwrite --jobs 1 {arguments}")
    assert (ran.status, cause in ran.err) == (2, True)


def on_trace(folder, last_row, arguments):
    trace = folder / "trace.csv"
    trace.write_text(f"arrived_at,num_prefill_tokens,num_decode_tokens\n0,5,2\n{last_row}\n")
    fixed = f"stale-page-reuse --fixed --jobs 1 --trace {trace} --out {folder}/rows.csv"
    return command(f"sweep {fixed} {arguments}")


def test_the_table_and_the_csv_say_which_runs_skipped_rows(tmp_path):
    some = on_trace(tmp_path, "1,40,2", "--grid config.max_model_len=32,64").out
    assert (some.count("unchecked [1]"), "not checked: 1 of 2 requests" in some) == (1, True)
    rows = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    assert ["too long" in row["not_checked"] for row in rows] == [True, False]
    assert (
        "in every run, not checked: 1 trace rows"
        in on_trace(tmp_path, "1,0,0", "--grid seed=1,2").out
    )


def test_a_trace_that_no_point_can_read_is_bad_input(tmp_path):
    ran = on_trace(tmp_path, "1,many,2", "--grid seed=1,2")
    assert (ran.status, "line 3" in ran.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["trace.csv"]
    assert on_trace(tmp_path, "1,many,2", "--grid workload.skip_bad_rows=true,false").status == 2


@pytest.mark.parametrize(
    "settings",
    [
        {"config.prefix_match_unit": 2},
        {"config.engine_args": {"async_scheduling_depth": 3}},
        {"worker.cuda_graphs": True},
        {"requests.0.prompt_embeds": True},
    ],
)
def test_points_that_differ_in_a_key_outside_the_repr_are_not_taken_for_one(settings):
    plain, changed = (load("stale-page-reuse", settings=one) for one in ({"seed": 0}, settings))
    assert repr(plain) == repr(changed)
    assert _digest(plain, "builtin") != _digest(changed, "builtin")
