"""What a page holds agrees with the run's result and with its recording."""

import json
import re
import subprocess
import sys

import pytest

from sim.config.bundled import bundled_scenarios
from sim.report.page import html
from sim.search.check import verdict
from tests.engines.vllm.planning.configs import named
from tests.report.page.pages import BUSY, block_in, document_of, frame_at, saved, write
from tests.support import RECORDINGS, ROOT, command

STALE = "--set design.zeroing=never"


def doings(side, steps):
    frames = [frame for frame in side["frames"] if frame["step"] in steps]
    return [([event["text"] for event in frame["events"]], frame["codecs"]) for frame in frames]


@pytest.mark.parametrize("name", bundled_scenarios())
def test_a_bundled_fault_stands_beside_its_fix(name, tmp_path):
    path, told = write(tmp_path, f"run {name}")
    assert told == json.loads(command(f"run {name} --json").out)
    document = document_of(path)
    faulty, fixed = document["sides"]
    assert (faulty["status"], bool(faulty["settings"])) == (told["status"], True)
    assert not fixed["findings"]
    for finding in faulty["findings"][:1]:
        assert finding["message"] == told["findings"][0]["message"]
        drawn = {frame["step"] for frame in faulty["frames"]}
        assert {event["step"] for event in finding["history"]} <= drawn
        if finding["block"] is not None:
            assert block_in(frame_at(faulty, finding["step"]), finding["block"], finding["pool"])
    if (parting := document["parting"]) is not None:
        assert doings(faulty, range(parting)) == doings(fixed, range(parting))
        assert doings(faulty, [parting]) != doings(fixed, [parting])


def test_designs_that_part_late_are_followed_that_far(tmp_path):
    late = "--set requests.0.arrival=700"
    document = document_of(write(tmp_path, f"run stale-page-reuse {late}")[0])
    assert (document["parting"], document["sides"][0]["findings"][0]["step"]) == (700, 703)


@pytest.mark.parametrize(("name", "step"), [("stale-page-reuse", 0), ("preempted-prefix-hit", 3)])
def test_the_designs_part_at_the_same_step_whichever_was_run(name, step, tmp_path):
    for flags in ("", "--fixed"):
        document = document_of(write(tmp_path, f"run {name} {flags}")[0])
        assert [side["label"] for side in document["sides"]] == ["Faulty", "Fixed"]
        assert document["parting"] == step


def test_a_policy_that_is_set_by_hand_stands_beside_the_files_fix(tmp_path):
    arguments = "run ring-overwrite --variant 5-drafts-on-848"
    path, _ = write(tmp_path, f"{arguments} --set design.ring_sizing=assert-divides")
    assert [
        (one["label"], one["status"], one["settings"]) for one in document_of(path)["sides"]
    ] == [
        ("As run", "refused", ['design.ring_sizing = "assert-divides"']),
        ("Fixed", "clean", ['design.ring_sizing = "widen-capped"']),
    ]


@pytest.mark.parametrize("recording", RECORDINGS[::4], ids=lambda path: path.stem)
def test_frames_show_the_tables_rows_and_free_queue_that_vllm_recorded(recording, tmp_path):
    recorded = json.loads(recording.read_text())
    (side,) = document_of(write(tmp_path, f"audit {recording}")[0])["sides"]
    assert [frame["step"] for frame in side["frames"]] == [one["step"] for one in recorded["steps"]]
    for frame, step in zip(side["frames"], recorded["steps"], strict=True):
        pool = frame["pools"]["device"]
        drawn = {block["id"] for block in pool["blocks"]}
        cast = {table["request"] for table in pool["tables"]}
        assert {
            (table["request"], table["group"], entry["column"], entry["block"])
            for table in pool["tables"]
            for entry in table["entries"]
            if entry["change"] != "free"
        } == {
            (request, group, column, block)
            for request in cast & step["tables"].keys()
            for group, table in enumerate(step["tables"][request])
            for column, block in enumerate(table)
            if block in drawn
        }
        assert {row["request"]: row["stop"] - row["start"] for row in frame["rows"]} == {
            row["id"]: row["tokens"] for row in step["scheduled"] if row["id"] in cast
        }
        assert frame["batch"]["rows"] == len(step["scheduled"])
        assert pool["free"]["length"] == len(step["free_queue"])
        assert pool["free"]["head"] == step["free_queue"][:40]


def test_a_ring_is_kept_as_it_was_read_and_as_it_was_written(tmp_path):
    faulty, _ = document_of(write(tmp_path, "run ring-overwrite")[0])["sides"]
    (ring,) = frame_at(faulty, 1)["pools"]["device"]["rings"]

    def held(page):
        slots = [(one, slot) for one in page for slot in range(int(one["low"]), int(one["high"]))]
        return [(one["base"] + slot, one["state"] == "rejected") for one, slot in slots]

    assert held(ring["before"]) == [(8, False), (5, False), (6, False), (7, False)]
    assert held(ring["after"]) == [(12, True), (9, False), (10, True), (11, True)]


def test_a_long_run_has_charts_that_add_up_and_no_slots(tmp_path):
    path, told = write(tmp_path, f"run {saved(tmp_path, BUSY)}")
    (side,) = document_of(path)["sides"]
    buckets, stats = side["timeline"]["buckets"], told["stats"]
    assert (side["frames"], side["timeline"]["width"] > 1) == ([], True)
    assert max(sum(bucket["in_use"]) for bucket in buckets) == stats["peak_blocks_used"]
    for mine, theirs in [
        ("preemptions", "preemptions"),
        ("zeroed", "pages_zeroed"),
        ("hit_tokens", "prefix_hit_tokens"),
        ("prompt_tokens", "prompt_tokens"),
    ]:
        assert sum(bucket[mine] for bucket in buckets) == stats[theirs] > 0


def test_a_long_run_has_slots_around_its_findings_and_the_sound_design_beside_it(tmp_path):
    path, told = write(tmp_path, f"run {saved(tmp_path, BUSY)} {STALE} --keep-going")
    faulty, sound = document_of(path)["sides"]
    assert (sound["label"], sound["status"]) == ("Sound", "clean")
    assert len(faulty["findings"]) + faulty["more_findings"] == len(told["findings"]) > 8
    assert len(faulty["frames"]) < told["stats"]["steps"] / 2
    for finding in faulty["findings"]:
        frame = frame_at(faulty, finding["step"])
        block = block_in(frame, finding["block"])
        assert finding["request"] in block["holders"]
        assert "poison" in [extent["state"] for extent in block["page"]]
        assert finding["request"] in [row["request"] for row in frame["rows"]]
        assert len(frame["pools"]["device"]["blocks"]) <= 20


def test_a_page_past_its_size_gives_up_the_frames_furthest_from_the_finding(tmp_path, monkeypatch):
    whole = write(tmp_path, "run stale-page-reuse")[0].read_text("utf-8")
    data = max(map(len, re.findall("[A-Za-z0-9+/=]+", whole)))
    monkeypatch.setattr(html, "MAX_DATA_BYTES", data - 1)
    path, _ = write(tmp_path, "run stale-page-reuse")
    faulty, fixed = document_of(path)["sides"]
    assert len(path.read_text("utf-8")) < len(whole)
    assert 3 in [frame["step"] for frame in faulty["frames"]]
    assert 0 < max(frame["step"] for frame in fixed["frames"]) < 11


def test_a_deployment_stands_beside_its_first_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(verdict, "STRESS_WORK", 0)  # The fixed workloads alone.
    (tmp_path / "config.json").write_text(json.dumps(named("GptOss")))
    flags = "-- --attention-backend FLASHINFER --kv-cache-dtype fp8"
    flags += " --kv-cache-dtype-skip-layers sliding_window"
    small = " --num-gpu-blocks-override 2000 --max-model-len 2048"
    path, told = write(
        tmp_path, f"check {tmp_path} --gpu b200 --vllm-version 0.26.0", flags + small
    )
    given, mended = document_of(path)["sides"]
    assert (mended["settings"], mended["status"]) == (["vLLM 0.27.0"], "clean")
    step, block = told["findings"][0]["step"], told["findings"][0]["block"]
    assert "poison" in [one["state"] for one in block_in(frame_at(given, step), block)["page"]]
    assert block_in(frame_at(mended, step), block)["zeroed"]
    path, told = write(tmp_path, f"check {tmp_path}", f"-- --block-size 7{small}")
    assert document_of(path)["sides"][0]["refusal"] == told["refusal"] is not None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run {0}/scenario.json --html {0}/scenario.json", "this run reads that file"),
        ("run ring-overwrite --html {0}/none/page.html", "there is no folder"),
        ("run ring-overwrite --perfetto {0}", "not a regular file"),
        ("run ring-overwrite --html {0}/a --perfetto {0}/a", "two options write this file"),
        ("run ring-overwrite --html {0}/a.json --record {0}/a.json", "two options write"),
        ("run ring-overwrite --html {0}/a --compare design.zeroing", "leave out --html"),
        ("run ring-overwrite --html {0}/a --trace /dev/stdin", "save it to a file first"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(arguments, cause, tmp_path):
    saved(tmp_path, BUSY)
    ran = command(arguments.format(tmp_path))
    assert (ran.status, cause in ran.err) == (2, True), ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["scenario.json"]


def test_the_manuals_commands_write_what_they_say(tmp_path):
    manual = (ROOT / "docs/page.md").read_text()
    lines = re.findall(r"^kvsan (run [a-z-]+ --(?:html|perfetto)) (\S+)", manual, re.MULTILINE)
    assert len(lines) >= 2
    for arguments, name in lines:
        assert command(f"{arguments} {tmp_path / name}").status == 0
        assert (tmp_path / name).stat().st_size > 1000


def test_a_plain_run_imports_none_of_this():
    listing = [sys.executable, "-X", "importtime", "-m", "sim", "run", "ring-overwrite"]
    imported = subprocess.run(listing, capture_output=True, text=True, cwd=ROOT, check=True).stderr
    assert "sim.search.runner" in imported
    assert ("sim.report.page" in imported, "sim.report.markdown" in imported) == (False, False)
