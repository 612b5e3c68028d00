import gc
import json

import numpy as np
import pytest

import sim
from sim.search.runner import running

BUSY = {
    "requests": [],
    "config.num_blocks": 200,
    "config.prefix_caching": True,
    "workload.synthetic": {
        "count": 60,
        "rate": 99,
        "prompt": 70,
        "prefixes": 2,
        "abort_share": 0.2,
    },
}


def test_the_public_api():
    classes = ["Finding", "InputError", "Refusal", "Result", "Scenario"]
    functions = ["assert_clean", "audit", "load", "policy", "run"]
    assert sim.__all__ == [*classes, *functions, "strategies"]
    result = sim.run(sim.load("stale-page-reuse"))
    assert isinstance(result, sim.Result)
    assert isinstance(result.findings[0], sim.Finding)
    assert json.loads(json.dumps(result.to_json())) == result.to_json()


def test_keep_going_begins_with_the_same_findings_and_names_each_victim_once():
    scenario = sim.load("stale-page-reuse", settings=BUSY)
    first, every = sim.run(scenario), sim.run(scenario, keep_going=True)
    assert every.findings[: len(first.findings)] == first.findings
    assert len({finding.request for finding in every.findings}) == len(every.findings) > 10
    assert every.stats.requests_finished + every.stats.requests_aborted == 60


def test_findings_past_the_limit_are_counted(monkeypatch):
    scenario = sim.load("stale-page-reuse", settings=BUSY)
    total = len(sim.run(scenario, keep_going=True).findings)
    monkeypatch.setattr("sim.sanitizer.sanitizer.MAX_FINDINGS", 3)
    capped = sim.run(scenario, keep_going=True)
    assert (len(capped.findings), capped.stats.findings_omitted) == (3, total - 3)


@pytest.mark.parametrize("keep_going", [False, True])
def test_buffering_steps_changes_no_result(monkeypatch, keep_going):
    scenario = sim.load("stale-page-reuse", settings=BUSY)
    monkeypatch.setattr(running, "UNBUFFERED_STEPS", 10**6)
    unbuffered = sim.run(scenario, keep_going=keep_going)
    monkeypatch.setattr(running, "UNBUFFERED_STEPS", 0)
    assert sim.run(scenario, keep_going=keep_going) == unbuffered
    assert unbuffered.findings


def test_the_steps_before_an_error_leave_the_buffer():
    def failing():
        yield from ([step] for step in range(600))
        raise sim.InputError("a bad row")

    passed = []
    with pytest.raises(sim.InputError):
        passed.extend(running._buffered(failing(), None))
    assert len(passed) == 600


def test_progress_reaches_the_total():
    calls = []
    sim.run(
        sim.load("stale-page-reuse", fixed=True, settings=BUSY), progress=lambda *c: calls.append(c)
    )
    assert calls[-1] == ("requests", 60, 60)


def test_a_scenario_without_requests_says_that_it_checked_only_start_up():
    result = sim.run(sim.load("ring-overwrite", settings={"requests": []}))
    assert result.status == "unchecked"
    assert "no requests" in result.unchecked[0].what


def test_a_replay_makes_no_cyclic_garbage_so_the_collector_can_rest():
    scenario = sim.load("stale-page-reuse", fixed=True, settings=BUSY)
    garbage = []
    gc.collect()
    sim.run(scenario, progress=lambda *_: garbage.append(gc.collect(0)))
    assert len(garbage) > 20
    assert sum(garbage[1:]) == 0
    assert gc.isenabled()


def test_assert_clean_passes_a_clean_run_and_tells_the_story_of_a_faulty_one():
    sim.assert_clean(sim.run(sim.load("ring-overwrite", fixed=True)))
    with pytest.raises(AssertionError, match="rejected draft at 12 overwrote it"):
        sim.assert_clean(sim.run("ring-overwrite"))
    refused = sim.load("ring-overwrite", fixed=True, settings={"config.speculative.k": 13})
    with pytest.raises(AssertionError, match="refused"):
        sim.assert_clean(sim.run(refused))


def test_a_limit_that_leaves_requests_out_is_listed():
    def first_note(limit):
        scenario = sim.load("stale-page-reuse", fixed=True, settings=BUSY, limit=limit)
        return sim.run(scenario).not_checked[0]

    assert "after the first 59" in first_note(59)
    assert "limit" not in first_note(60)


def test_numpy_numbers_are_numbers():
    settings = {"config.num_blocks": np.int64(20), "config.watermark": np.float32(0.5)}
    config = sim.load("ring-overwrite", settings=settings).config
    assert json.dumps([config.num_blocks, config.watermark]) == "[20, 0.5]"
