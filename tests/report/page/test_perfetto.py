"""--perfetto writes Chrome trace events that a viewer can nest and bind."""

import gzip
import json
from collections import defaultdict

import pytest

from sim.config.bundled import bundled_scenarios
from tests.report.page.pages import BUSY, saved, status_of
from tests.report.page.sparse import SPARSE, events_file
from tests.support import command

ROUNDING_US = 0.002


def traced(folder, arguments):
    """Return the events, each with its track's name, and what --json printed."""
    ran = command(f"{arguments} --json --perfetto {folder}/trace.json.gz")
    assert ran.status == status_of(json.loads(ran.out)), ran.err
    events = json.loads(gzip.decompress((folder / "trace.json.gz").read_bytes()))["traceEvents"]
    nodes = {one["pid"]: one["args"]["name"] for one in events if one["name"] == "process_name"}
    names = {one["tid"]: one["args"]["name"] for one in events if one["name"] == "thread_name"}
    named = [one | {"track": f"{nodes[one['pid']]} {names[one['tid']]}"} for one in events]
    assert_well_formed(named)
    return named, json.loads(ran.out)


def end(event):
    return event["ts"] + event["dur"]


def assert_well_formed(events):
    slices = defaultdict(list)
    for event in events:
        slices[event["track"]] += [event] * (event["ph"] == "X")
    for track in slices.values():
        open_ends = []
        for event in sorted(track, key=lambda one: (one["ts"], -one["dur"])):
            open_ends = [until for until in open_ends if until > event["ts"] + ROUNDING_US]
            assert event["dur"] > 0
            assert end(event) <= min(open_ends, default=end(event)) + ROUNDING_US, event
            open_ends.append(end(event))
    flows = defaultdict(list)
    for event in (one for one in events if one["ph"] in "sf"):
        assert any(one["ts"] <= event["ts"] <= end(one) for one in slices[event["track"]]), event
        flows[event["id"]].append(event)
    for source, target in flows.values():
        assert (source["ph"], target["ph"], source["ts"] <= target["ts"]) == ("s", "f", True)


def of(events, category, track="device"):
    return [one for one in events if one.get("cat") == category and track in one["track"]]


def test_every_bundled_scenario_has_its_steps_and_its_findings(tmp_path):
    for name in bundled_scenarios():
        events, told = traced(tmp_path, f"run {name}")
        assert (
            sum(one["args"]["tokens"] for one in of(events, "step"))
            == told["stats"]["tokens_scheduled"]
        )
        marked = [one["name"] for one in events if one["ph"] == "i" and "findings" in one["track"]]
        assert marked == [f"error[{one['kind']}]: {one['message']}" for one in told["findings"]]


def test_a_racing_load_overlaps_the_zeroing_on_another_track(tmp_path):
    events, _ = traced(tmp_path, "run zeroing-races-transfer")
    (zeroing,), load = of(events, "zero"), of(events, "load")[0]
    assert (zeroing["track"], load["track"]) == ("device compute", "device network 1")
    assert load["ts"] <= zeroing["ts"] < end(zeroing) < end(load)
    assert of(events, "write", "prefill compute")
    events, _ = traced(tmp_path, "run zeroing-races-transfer --fixed")
    load = of(events, "load")[0]
    assert load["dur"] == 2000  # The scenario's latency of two steps.
    assert end(load) <= of(events, "hear")[0]["ts"] < of(events, "read")[0]["ts"]


@pytest.mark.parametrize(("flags", "waits"), [("", 0), ("--fixed", 1)])
def test_a_wait_is_an_arrow(flags, waits, tmp_path):
    events, _ = traced(tmp_path, f"run zeroing-races-offload {flags}")
    assert len([one for one in of(events, "wait", "copy") if one["ph"] == "f"]) == waits


@pytest.mark.parametrize("step_ms", [2, None])
def test_a_long_run_keeps_its_clock_and_leaves_out_the_rows(step_ms, tmp_path):
    synthetic = BUSY["workload"]["synthetic"] | {"count": 40, "rate": 1}
    workload = {"synthetic": synthetic} | ({"step_ms": step_ms} if step_ms else {})
    events, told = traced(tmp_path, f"run {saved(tmp_path, BUSY | {'workload': workload})}")
    steps = of(events, "step")
    assert (len(steps), of(events, "write")) == (told["stats"]["steps"], [])
    assert 20e6 < end(steps[-1]) < 80e6
    assert ({one["dur"] for one in steps} == {2000}) == (step_ms == 2)
    in_use = [one["args"]["count"] for one in events if one["name"] == "blocks in use"]
    assert max(in_use) == told["stats"]["peak_blocks_used"]


def test_a_busy_step_lasts_until_the_next_begins(tmp_path):
    workload = {"synthetic": BUSY["workload"]["synthetic"] | {"count": 3, "rate": 1000}}
    steps = of(traced(tmp_path, f"run {saved(tmp_path, BUSY | {'workload': workload})}")[0], "step")
    assert [end(one) for one in steps[:-1]] == [one["ts"] for one in steps[1:]]
    assert steps[0]["dur"] > steps[-1]["dur"]  # A prefill costs more than a decode.


def test_a_file_of_events_has_its_own_pools_and_streams(tmp_path):
    events, _ = traced(tmp_path, f"audit {events_file(tmp_path, SPARSE)} --keep-going")
    tracks = {one["track"] for one in events}
    assert {"gpu0 compute", "gpu0 side", "gpu0 pcie 1", "gpu0 findings"} <= tracks
