"""A run is not clean if it lost a request, or if most rows of its trace hold none."""

import json

import pytest

import sim
from tests.support import command
from tests.workload.samples import exported, json_lines, mooncake, on_trace, rows

HEADER = "arrived_at,num_prefill_tokens,num_decode_tokens\n"
CSV_ROW, JSON_ROW, EXPORTED = "0,20,3\n", mooncake((0, 20, 3, [1])), json_lines(exported(0, 20, 3))
SKIP = {"workload.skip_bad_rows": True}


def table(other):
    return lambda good, others: HEADER + CSV_ROW * good + other * others


def lines(row, other):
    return lambda good, others: row * good + other * others


def bench(good, failed):
    errors = [""] * good + ["timeout"] * failed
    lengths = {"input_lens": [20] * len(errors), "output_lens": [3] * len(errors)}
    return json.dumps(lengths | {"errors": errors})


LOST_REQUESTS = {
    "too long": table("1,999999,3\n"),
    "no output": table("1,20,0\n"),
    "no prompt": table("1,0,3\n"),
    "a bad cell": table("1,many,3\n"),
    "too few cells": table("1,20\n"),
    "above the header": lambda good, others: CSV_ROW * others + HEADER + CSV_ROW * good,
    "bad JSON": lines(JSON_ROW, "{oops}\n"),
    "no object": lines(JSON_ROW, "7\n"),
    "failed in a benchmark": bench,
    "failed in an export": lines(EXPORTED, json_lines(exported(1, 20, None, {"code": 500}))),
}
NO_REQUESTS = {
    "no tokens": table("1,0,0\n"),
    "commented out": table("#1,20,3\n"),
    "commented out in JSON": lines(JSON_ROW, f"// {JSON_ROW}"),
    "labelled": table("Mean,20,3\n"),
    "warm-up": lines(EXPORTED, json_lines(exported(1, 20, 3, benchmark_phase="warmup"))),
}


@pytest.mark.parametrize(("good", "lost"), [(1, 99), (99, 1)])
@pytest.mark.parametrize("name", LOST_REQUESTS)
def test_any_lost_request_makes_the_run_unchecked(save, name, good, lost):
    result = sim.run(on_trace(save(LOST_REQUESTS[name](good, lost)), **SKIP))
    assert (result.status, result.stats.requests_finished) == ("unchecked", good)
    assert [each.what.split()[0] for each in result.unchecked] == [str(lost)]


@pytest.mark.parametrize("name", NO_REQUESTS)
def test_rows_without_a_request_count_once_they_are_most_of_the_trace(save, name):
    half = sim.run(on_trace(save(NO_REQUESTS[name](3, 3))))
    assert (half.status, [note[:2] for note in half.not_checked]) == ("clean", ["3 "])
    most = sim.run(on_trace(save(NO_REQUESTS[name](1, 99))))
    assert (most.status, most.stats.requests_finished) == ("unchecked", 1)
    assert most.unchecked[0].what.startswith("99 of 100 rows")


@pytest.mark.parametrize("row", ["1,20,0\n", "1,0,0\n", "1,many,3\n"])
def test_the_exit_status_is_2(save, row):
    run = "run stale-page-reuse --fixed --set workload.skip_bad_rows=true --trace"
    exits = [command(f"{run} {save(table(row)(1, others))}").status for others in (0, 99)]
    assert exits == [0, 2]


def test_a_bad_row_past_the_limit_is_not_lost(save):
    path = save(HEADER + CSV_ROW * 3 + "1,many,3\n" + CSV_ROW * 2)
    statuses = [sim.run(on_trace(path, **SKIP, **{"workload.limit": n})).status for n in (3, 4)]
    assert statuses == ["clean", "unchecked"]


def test_only_one_row_can_hold_the_units(save):
    with pytest.raises(sim.InputError, match="line 3: "):
        rows(save(HEADER + "s,,\nx,,\n" + CSV_ROW))
