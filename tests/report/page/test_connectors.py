"""The page and the trace show loads, transfers and inputs, and name the line to blame."""

import json

import pytest

from tests import connector
from tests.connector import FAULTS, events_file
from tests.report.page.pages import document_of, frame_at, write


def page_of(folder, stream, flags=""):
    return write(folder, f"audit {events_file(folder, stream)}", flags)[0]


@pytest.mark.parametrize("stream", FAULTS)
def test_a_page_and_a_trace_name_the_source(stream, tmp_path):
    trace = tmp_path / "trace.json"
    (side,) = document_of(page_of(tmp_path, stream(True), f"--perfetto {trace}"))["sides"]
    slices = json.loads(trace.read_text())["traceEvents"]
    (marked,) = [one["args"] for one in slices if one["name"].startswith("error[")]
    assert side["findings"][0]["source"] == marked["source"]
    assert marked["source"].endswith(FAULTS[stream][1])


def test_a_trace_has_a_transfer_and_its_landing(tmp_path):
    trace = tmp_path / "trace.json"
    page_of(tmp_path, connector.loaded_page(True), f"--perfetto {trace}")
    assert {one["name"] for one in json.loads(trace.read_text())["traceEvents"]} >= {
        "a connector starts to load into block 1",
        "the scheduler hears a load end",
        "block 1 is loaded with r0's positions 16-31",
    }


def test_a_connectors_load_has_a_lane_that_names_its_block(browse, tmp_path):
    tab = browse(page_of(tmp_path, connector.loaded_page(True)))
    assert tab.locator(".lanes .transfer text").all_text_contents() == ["block 1"]


def test_several_writes_are_one_row(tmp_path):
    (side,) = document_of(page_of(tmp_path, connector.split_row(True)))["sides"]
    assert [(row["start"], row["stop"]) for row in frame_at(side, 0)["rows"]] == [(0, 20)]


def test_a_slot_tells_of_its_load(browse, tmp_path):
    tab = browse(page_of(tmp_path, connector.loaded_page(True)))
    assert "Source: connector.py:5 in load" in tab.locator("#story").inner_text()
    tab.evaluate("chooseSlot({side: 0, pool: 'device', block: 1, slot: 2, slots: 16})")
    assert tab.locator("#history li > span:last-child").all_inner_texts()[1:3] == [
        "a load starts to fill it from a place outside the pool",
        "a load leaves r0's position 18 in it",
    ]


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (connector.wrong_token, "r0's position 3 enters the model as token 303 at position 3"),
        (connector.store_before_write, "a connector starts to store block 1"),
        (connector.loaded_for_another, "r0 attends to"),
    ],
)
def test_the_faulty_event_is_marked(stream, words, browse, tmp_path):
    tab = browse(page_of(tmp_path, stream(True)))
    assert words in tab.locator(".events .faulty").inner_text()
