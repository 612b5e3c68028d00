"""The results of `vllm bench serve` arrive as the benchmark sent them, at any rate."""

import json
import math

import pytest

import sim
from tests.workload.samples import BENCH, ROWS, read, rows

UNTIMED = {key: values for key, values in BENCH.items() if key != "start_times"}


def times(path, **keys):
    return [row[0] for row in rows(path, **keys)]


@pytest.mark.parametrize("rate", ["inf", math.inf, 2.0])
@pytest.mark.parametrize("burstiness", [1.0, math.inf])
def test_start_times_stand_over_the_rate(save, rate, burstiness):
    assert rows(save(json.dumps({"request_rate": rate, "burstiness": burstiness, **BENCH}))) == ROWS


@pytest.mark.parametrize("rate", ["inf", "Infinity", math.inf])
@pytest.mark.parametrize("burstiness", [0.5, 1.0, math.inf])
def test_without_start_times_an_infinite_rate_sends_all_at_once(save, rate, burstiness):
    path = save(json.dumps({"request_rate": rate, "burstiness": burstiness, **UNTIMED}))
    assert (times(path), read(path)[1]) == ([0, 0, 0], [])


def test_without_start_times_the_rate_is_the_results_unless_the_user_gives_one(save):
    path = save(json.dumps({"request_rate": 2, "burstiness": math.inf, **UNTIMED}))
    assert times(path) == [0, 500_000, 1_000_000]
    assert times(path, arrival_rate=10) == times(save(json.dumps(UNTIMED)))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"request_rate": "fast"}, "request_rate: expected a number above 0, or inf"),
        ({"request_rate": "inf", "ramp_up_strategy": "linear"}, "set workload.arrival_rate"),
        ({"total_input_sequences": 3}, "pooling model"),
    ],
)
def test_settings_that_cannot_be_replayed(save, settings, cause):
    with pytest.raises(sim.InputError, match=f"line 1: .*{cause}"):
        rows(save(json.dumps(settings | UNTIMED)))


def test_a_result_is_read_wherever_a_chunk_of_the_file_ends(save, monkeypatch):
    result = {"request_rate": "inf", "burstiness": math.inf, "label": '\U0001f600 "a"' * 9, **BENCH}
    path = save(json.dumps(result))
    for size in range(4, 120):
        monkeypatch.setattr("sim.textfile._CHUNK_BYTES", size)
        assert rows(path) == ROWS
