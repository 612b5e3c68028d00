"""An engine that runs ahead of the judges changes nothing that a user sees."""

from contextlib import ExitStack

import pytest

import sim
from sim.engines.step import Step
from sim.search.runner import running
from sim.search.runner.ahead import in_bursts
from sim.workload.feed import Feed

TRAFFIC = {
    "requests": [],
    "config.max_model_len": 64,
    "config.num_blocks": 400,
    "config.prefix_caching": True,
    "workload.step_ms": 25,
    "workload.synthetic": {
        "count": 300,
        "rate": 40,
        "prompt": {"min": 1, "max": 1000},
        "output": 20,
    },
}


def test_a_run_that_stops_early_counts_only_the_rows_that_it_reached(monkeypatch):
    scenarios = [sim.load("stale-page-reuse", settings=TRAFFIC, seed=seed) for seed in range(20)]
    ahead = [sim.run(scenario) for scenario in scenarios]
    assert any(one.findings and one.stats.steps > 24 for one in ahead)
    monkeypatch.setattr(running, "in_bursts", lambda steps, feed: steps)
    assert ahead == [sim.run(scenario) for scenario in scenarios]


def test_the_engine_s_error_comes_after_every_step_before_it():
    def failing():
        yield from map(Step, range(1000))
        raise KeyError("late")

    steps = in_bursts(failing(), Feed(sim.load("stale-page-reuse"), ExitStack()))
    assert [next(steps).index for _ in range(1000)] == list(range(1000))
    with pytest.raises(KeyError, match="late"):
        next(steps)
