"""What a page holds agrees with the run's result and with its recording."""

import json
import re
import subprocess
import sys

import pytest

from sim.config.bundled import bundled_scenarios
from sim.report.page import html, outline
from sim.search import runner
from tests.report.page.pages import BUSY, block_in, document_of, frame_at, saved, write
from tests.report.page.sparse import SPARSE, events_file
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
    if (first := document["first_difference"]) is not None:
        assert doings(faulty, range(first)) == doings(fixed, range(first))
        assert doings(faulty, [first]) != doings(fixed, [first])


def test_designs_that_differ_late_are_followed_that_far(tmp_path):
    late = "--set requests.0.arrival=700"
    document = document_of(write(tmp_path, f"run stale-page-reuse {late}")[0])
    assert (document["first_difference"], document["sides"][0]["findings"][0]["step"]) == (700, 703)


@pytest.mark.parametrize(("name", "step"), [("stale-page-reuse", 0), ("preempted-prefix-hit", 3)])
def test_the_designs_differ_from_the_same_step_whichever_was_run(name, step, tmp_path):
    for flags in ("", "--fixed"):
        document = document_of(write(tmp_path, f"run {name} {flags}")[0])
        assert [side["label"] for side in document["sides"]] == ["Faulty", "Fixed"]
        assert document["first_difference"] == step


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
        requests = {table["request"] for table in pool["tables"]}
        assert {
            (table["request"], table["group"], entry["column"], entry["block"])
            for table in pool["tables"]
            for entry in table["entries"]
            if entry["change"] != "free"
        } == {
            (request, group, column, block)
            for request in requests & step["tables"].keys()
            for group, table in enumerate(step["tables"][request])
            for column, block in enumerate(table)
            if block in drawn
        }
        assert {row["request"]: row["stop"] - row["start"] for row in frame["rows"]} == {
            row["id"]: row["tokens"] for row in step["scheduled"] if row["id"] in requests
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


@pytest.mark.parametrize(
    ("side", "step", "words"),
    [
        (0, 0, "only the last 4 of 0-8: 5 to slot 1, 6 to slot 2, 7 to slot 3, 8 to slot 0"),
        (1, 0, "only the last 8 of 0-8: 1-7 to slots 1-7, 8 to slot 0"),
        (0, 2, "needs 8 from slot 0, 9 from slot 1"),
    ],
)
def test_a_ring_says_which_position_went_to_which_slot(side, step, words, lesson):
    frame = frame_at(document_of(lesson("ring-overwrite"))["sides"][side], step)
    told = " ".join(event["text"] for event in frame["events"])
    assert words in told.replace("\N{EN DASH}", "-")


def touched_in(block, verb):
    return [(one["low"], one["high"]) for one in block["touches"] if one["verb"] == verb]


def at_the_finding(folder, fault):
    """Return the finding's block as the faulty design has it, and as the sound one does."""
    document = {
        "config": {"num_blocks": 16, "groups": [{"kind": "full", "block_size": 8}]},
        "design": {"faults": [fault]},
        "requests": [{"prompt": [[100 * n, 3]], "max_tokens": 3} for n in (1, 2, 3)],
    }
    path, told = write(folder, f"run {saved(folder, document)}")
    step, block = told["findings"][0]["step"], told["findings"][0]["block"]
    frames = [frame_at(side, step) for side in document_of(path)["sides"]]
    return frames[0], block_in(frames[0], block), block_in(frames[1], block)


def test_a_wrong_slot_mapping_shows_the_slot_that_was_really_written(tmp_path):
    frame, faulty, sound = at_the_finding(tmp_path, "slot-mapping-off-by-one")
    assert (touched_in(faulty, "write"), touched_in(sound, "write")) == ([(4, 5)], [(3, 4)])
    held = [(one["low"], one["base"] + one["low"], one["state"]) for one in faulty["page"]]
    assert held == [(0, 0, "live"), (4, 3, "live")]
    assert "r0 writes 3 to slot 4 of block 1" in [event["text"] for event in frame["events"]]


def test_a_wrong_length_shows_the_slots_that_were_really_read(tmp_path):
    _, faulty, sound = at_the_finding(tmp_path, "length-counts-next-token")
    assert (touched_in(faulty, "read"), touched_in(sound, "read")) == ([(0, 5)], [(0, 4)])


def test_a_padded_row_shows_in_the_null_block(tmp_path):
    _, faulty, sound = at_the_finding(tmp_path, "padding-writes-slot-zero")
    assert (faulty["id"], touched_in(faulty, "write"), sound["page"]) == (0, [(0, 1)], [])


@pytest.mark.parametrize("arguments", ["stale-page-reuse --fixed", "zeroing-races-offload"])
def test_a_file_of_events_gives_the_frames_of_its_run(arguments, tmp_path):
    def frames(side):
        for frame in side["frames"]:
            drawn = (block for pool in frame["pools"].values() for block in pool["blocks"])
            blocks = [(one["id"], one["page"], one["touches"]) for one in drawn if one["page"]]
            yield frame["step"], frame["rows"], frame["batch"], blocks

    command(f"run {arguments} --events {tmp_path}/run.jsonl")
    assert ("decode_run" in (tmp_path / "run.jsonl").read_text()) == ("--fixed" in arguments)
    (audited,) = document_of(write(tmp_path, f"audit {tmp_path}/run.jsonl")[0])["sides"]
    sides = document_of(write(tmp_path, f"run {arguments}")[0])["sides"]
    (live,) = [side for side in sides if side["status"] == audited["status"]]
    assert list(frames(audited)) == list(frames(live)) != []


def test_a_sparse_file_with_every_kind_of_cache_has_its_frames(tmp_path):
    path, told = write(tmp_path, f"audit {events_file(tmp_path, SPARSE)} --keep-going")
    (side,) = document_of(path)["sides"]
    assert [(one["kind"], one["pool"]) for one in side["findings"]] == [("race", "gpu0")]
    assert [frame["step"] for frame in side["frames"]] == [0, 1, 2, 3, 4]
    second = frame_at(side, 1)
    assert [(row["request"], row["start"]) for row in second["rows"]] == [("a", 3), ("image", 0)]
    read = [one["id"] for one in second["pools"]["gpu0"]["blocks"] if touched_in(one, "read")]
    assert (read, second["pools"]["gpu0"]["in_use"]) == ([1, 3, 5, 7, 8, 9, 10], 10)
    drafts = block_in(frame_at(side, 2), 2, "gpu0")["page"]
    assert {one["base"] + one["low"] for one in drafts} == {4, 5}
    assert touched_in(block_in(frame_at(side, 3), 2, "cpu"), "fill") == [(0, 4)]
    assert told["status"] == "findings"


@pytest.mark.parametrize("name", ["ring-overwrite", "zeroing-races-transfer", "warm-up-residue"])
def test_a_short_run_is_drawn_without_running_its_engine_again(name, tmp_path, monkeypatch):
    runs, observed = [], runner.observed_run
    monkeypatch.setattr(runner, "observed_run", lambda *given: runs.append(1) or observed(*given))
    arguments = f"run {name} --set config.num_blocks={outline.SMALL_POOL + 100}"
    from_kept_events = document_of(write(tmp_path, arguments)[0])
    assert len(runs) == 2
    monkeypatch.setattr(outline, "EVENTS_KEPT", 0)
    assert document_of(write(tmp_path, arguments)[0]) == from_kept_events
    assert len(runs) > 4


def test_a_long_run_has_charts_that_add_up_and_no_slots(tmp_path):
    path, told = write(tmp_path, f"run {saved(tmp_path, BUSY)}")
    assert told == json.loads(command(f"run {saved(tmp_path, BUSY)} --json").out)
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


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run {0}/scenario.json --html {0}/scenario.json", "this run reads that file"),
        ("run ring-overwrite --html {0}/none/page.html", "there is no folder"),
        ("run ring-overwrite --perfetto {0}", "not a regular file"),
        ("run ring-overwrite --html {0}/a --perfetto {0}/a", "two options write this file"),
        ("run ring-overwrite --html {0}/a.json --record {0}/a.json", "two options write"),
        ("run ring-overwrite --html {0}/a.jsonl --events {0}/a.jsonl", "two options write"),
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
    manual = (ROOT / "docs/teaching.md").read_text()
    lines = re.findall(r"^kvsan (run \S+ --(?:html|perfetto)) (\S+)", manual, re.MULTILINE)
    assert len(lines) >= 2
    for arguments, name in lines:
        assert command(f"{arguments} {tmp_path / name}").status == 0
        assert (tmp_path / name).stat().st_size > 1000


def test_a_plain_run_imports_none_of_this():
    listing = [sys.executable, "-X", "importtime", "-m", "sim", "run", "ring-overwrite"]
    imported = subprocess.run(listing, capture_output=True, text=True, cwd=ROOT, check=True).stderr
    assert "sim.search.runner" in imported
    assert ("sim.report.page" in imported, "sim.report.markdown" in imported) == (False, False)
