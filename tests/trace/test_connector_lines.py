"""A file tells of loads, transfers, inputs and sources as the live events do."""

import json
import re

import pytest

import sim
from sim.report.markdown import result_markdown
from sim.trace.events import DEVICE, Input
from sim.trace.reader import EventFile
from sim.trace.request import PLAIN
from tests import connector
from tests.connector import FAULTS, LAYER, R0, TUNED, events_file, findings_of
from tests.support import command


@pytest.mark.parametrize("faulty", [True, False])
@pytest.mark.parametrize("stream", FAULTS)
def test_the_audit_of_a_file_finds_what_the_live_run_does(stream, faulty, tmp_path):
    result = sim.audit(events_file(tmp_path, stream(faulty)), keep_going=True)
    assert list(result.findings) == findings_of(stream(faulty))


@pytest.mark.parametrize("identity", [PLAIN, TUNED.identity, TUNED.identity._replace(weights=1)])
def test_an_identity_is_read_as_it_was_written(identity, tmp_path):
    path = events_file(tmp_path, [Input(0, DEVICE, TUNED, 5, 5, 105, identity)])
    ((given, _),) = EventFile(path).steps()
    assert given.identity == identity


def test_a_group_may_lack_a_layer_but_a_pool_must_be_read(tmp_path):
    first = [*connector.loaded_state(False), *connector.prefill(1, (1, 2))]
    second = connector.prefill(1, (1, 2), pool=LAYER)
    assert sim.audit(events_file(tmp_path, first + second)).status == "clean"
    assert sim.audit(events_file(tmp_path, first + second[:1])).status == "unchecked"


@pytest.mark.parametrize(
    ("stream", "paths"),
    [
        (connector.loaded_page, {"load": 1}),
        (connector.failed_load, {"load": 1, "failed-load": 1}),
        (connector.store_before_write, {"offload": 1}),
    ],
)
def test_a_transfer_counts_as_a_path(stream, paths, tmp_path):
    assert sim.audit(events_file(tmp_path, stream(False))).paths == paths


def test_the_terminal_markdown_and_json_name_the_source(tmp_path):
    path, source = events_file(tmp_path, connector.loaded_page(True)), "connector.py:5 in load"
    assert f"\n  source      {source}\n" in command(f"audit {path}").out
    assert f"**Source:** `{source}`" in result_markdown(sim.audit(path), "", None)
    assert json.loads(command(f"audit {path} --json").out)["findings"][0]["source"] == source


def load(*contents, **keys):
    return {"event": "load", "block": 1, "contents": contents, **keys}


WHOLE = {"slot": 0, "count": 16}
INPUT = {"event": "input", "request": "r0", "start": 0, "token": 100}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (load(block=8), "the pool has no block 8"),
        (load(group=2), "group: the pool has no group 2"),
        (load({"slot": 1, "count": 16}), "contents: entry 0: slot: a block has 16 slots"),
        (load(WHOLE, group=1), "contents: entry 0: slot: a block has 1 slot,"),
        (load({"slot": 0, "count": 0}), "contents: entry 0: count: it must be at least 1"),
        (load(WHOLE, {"slot": 3, "count": 1}), "contents: entry 1: slot: another entry fills"),
        (load(WHOLE | {"request": "r0"}), "contents: entry 0: position: with a request"),
        (load(WHOLE | {"request": "x", "position": 0}), "contents: entry 0: request: no earlier"),
        (load(WHOLE | {"position": -1}), "contents: entry 0: position: it is no position"),
        (load(WHOLE | {"slots": 1}), "contents: entry 0: Object contains unknown field `slots`"),
        ({"event": "transfer", "reads": [-1]}, "the pool has no block -1"),
        ({"event": "transfer", "writes": [1], "stream": "scheduler"}, "stream: the scheduler's"),
        ({"event": "transfer", "reads": [1], "slots": [3, 3]}, "slots: give [first, end]"),
        ({"event": "transfer", "source": 3}, "Expected `str | null`, got `int` - at `$.source`"),
        (INPUT | {"start": -1}, "start: it is no position"),
        (INPUT | {"request": None}, "request: this key is required"),
        (INPUT | {"identity": {"lora": "a"}}, "identity: Object contains unknown field `lora`"),
        ({"event": "free_queue", "count": 1, "drained": True, "in_flight": True}, "drained: no"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(line, cause, tmp_path):
    path = events_file(tmp_path, [connector.take(0, (1,), R0)])
    *lines, end = path.read_text().splitlines()
    path.write_text("\n".join([*lines, json.dumps(line), end]))
    with pytest.raises(sim.InputError, match=re.escape(f"{path}: line 4: {cause}")):
        sim.audit(path)
