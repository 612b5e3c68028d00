"""What `--record` writes, and that `audit` and `run` read it back."""

import json
import os
from collections import Counter

import pytest
from hypothesis import given

import sim
from sim.engines.recording import writer
from tests.cases import random_scenario, randoms
from tests.support import RECORDINGS, ROOT, command

STORED = ROOT / "tests/data/version-1"
TRAFFIC = {
    "requests": [],
    "config.num_blocks": 22,
    "config.prefix_caching": True,
    "config.speculative": {"k": 2},
    "config.max_model_len": 130,
    "workload.synthetic": {
        "count": 30,
        "rate": 50,
        "prompt": {"min": 5, "max": 100},
        "output": 20,
        "prefixes": 2,
        "prefix_length": 40,
        "abort_share": 0.2,
    },
}


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_vllms_recordings_are_reproduced_from_config_and_requests_alone(path, tmp_path):
    theirs = json.loads(path.read_text())
    bare, out = tmp_path / "bare.json", tmp_path / "out.json"
    bare.write_text(json.dumps({name: theirs[name] for name in ("config", "requests")}))
    assert command(f"run {bare} --record {out}").status == 0
    ours = json.loads(out.read_text())
    assert (ours["derived"], ours["steps"]) == (theirs["derived"], theirs["steps"])
    assert command(f"audit {path}").status == 0


def test_the_copy_on_write_recording_is_clean_and_its_blind_spot_is_named():
    result = sim.audit(ROOT / "tests/data/recordings/extra/mamba-partial-hit-copies.json")
    assert result.status == "clean"
    assert "copies" in result.not_checked[0]


@given(rng=randoms)
def test_an_audit_finds_what_the_run_found(tmp_path_factory, rng):
    scenario, keep_going = random_scenario(rng), rng.random() < 0.5
    path = tmp_path_factory.getbasetemp() / rng.choice(["a.json", "a.jsonl", "a.jsonl.gz"])
    ran = sim.run(scenario, record=path, keep_going=keep_going)
    audited = sim.audit(path, keep_going=keep_going)

    def essence(result):
        places = [(f.kind, f.step, f.request, f.group, f.position) for f in result.findings]
        return places, result.stats.tokens_scheduled, result.stats.slots_read

    assert essence(audited) == essence(ran)
    # A plain run judges its decode runs out of the batch's order, and only once they end.
    places, tokens, slots = essence(sim.run(scenario, keep_going=keep_going))
    assert (Counter(places), tokens) == (Counter(essence(ran)[0]), ran.stats.tokens_scheduled)
    assert slots == ran.stats.slots_read or ran.stopped_at is not None


@pytest.mark.parametrize("name", ["traffic.json", "traffic.jsonl"])
def test_recorded_traffic_is_a_scenario_that_runs_the_same(tmp_path, name):
    first, second = tmp_path / name, tmp_path / f"again-{name}"
    ran = sim.run(sim.load("stale-page-reuse", fixed=True, settings=TRAFFIC), record=first)
    again = sim.run(first, record=second)
    assert min(ran.stats.requests_too_long, ran.stats.requests_aborted, ran.stats.preemptions) > 0
    assert "audit checks them" in again.not_checked[0]
    for result in (again, sim.audit(first), sim.audit(second)):
        assert result.status == "clean"
        for count in ("steps", "tokens_scheduled", "drafts_rejected", "prefix_hit_tokens"):
            assert getattr(result.stats, count) == getattr(ran.stats, count)


def test_a_faulty_run_is_recorded_up_to_its_faulty_step(tmp_path):
    path = tmp_path / "out.json"
    assert command(f"run stale-page-reuse --record {path}").status == 0
    recorded = json.loads(path.read_text())
    assert ([step["step"] for step in recorded["steps"]], recorded["end"]) == (
        [0, 1, 2, 3],
        "stopped",
    )
    assert (command(f"audit {path}").status, command(f"run {path}").status) == (1, 1)
    exact = sim.audit(path, settings={"kernel.loads": "exact"})
    assert exact.status == "clean"
    assert "stopped early" in exact.not_checked[0]


def test_sizes_that_the_design_chose_are_written_out(tmp_path):
    path = tmp_path / "out.json"
    sim.run("block-size-mismatch", record=path)
    assert json.loads(path.read_text())["config"]["groups"][0]["block_size"] == 16
    assert sim.audit(path).findings[0].kind == "block-size-mismatch"


def test_files_stored_in_version_1_still_open():
    assert sim.run(STORED / "stale-page-reuse.toml").findings[0].position == 33
    assert sim.audit(STORED / "ring-overwrite.json").findings[0].kind == "ring-overwrite"
    streamed = sim.audit(STORED / "synthetic.jsonl")
    assert (streamed.status, streamed.stats.requests_finished) == ("clean", 3)


@pytest.mark.parametrize("name", ["out.json", "out.jsonl"])
def test_an_interrupted_run_leaves_the_old_file_alone(tmp_path, name):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / name).write_text("precious")
    with pytest.raises(KeyboardInterrupt):
        sim.run(sim.load("ring-overwrite", fixed=True), record=tmp_path / name, progress=interrupt)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "precious")]


def test_places_that_cannot_take_a_recording(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for target in ("pipe", ".", "missing/out.json"):
        ran = command(f"run ring-overwrite --record {tmp_path / target}")
        assert (ran.status, "cannot write" in ran.err) == (2, True)
    assert (tmp_path / "pipe").is_fifo()


def test_a_recording_too_large_to_read_back_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_BYTES", 1000)
    with pytest.raises(sim.InputError, match=r"name it \.jsonl"):
        sim.run(sim.load("ring-overwrite", fixed=True), record=tmp_path / "out.json")
    assert list(tmp_path.iterdir()) == []


def test_a_long_idle_stretch_is_left_out(tmp_path):
    late = sim.load("ring-overwrite", fixed=True, settings={"requests.0.arrival": 10**12})
    sim.run(late, record=tmp_path / "out.json")
    assert sim.audit(tmp_path / "out.json").stats.requests_finished == 2


def test_a_run_does_not_record_over_its_own_scenario(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(text := (STORED / "stale-page-reuse.toml").read_text())
    assert command(f"run {path} --record {tmp_path}/../{tmp_path.name}/mine.toml").status == 2
    assert path.read_text() == text
