"""A recording that is cut off or at odds with itself is bad input, and the step is named."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from sim.config.overrides import assign
from tests.support import ROOT, command

PLAIN = ROOT / "tests/data/recordings/spec-ngram-a.json"
STREAMED = ROOT / "tests/data/version-1/synthetic.jsonl"


def error_of(tmp_path, text):
    path = tmp_path / "bad.json"
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    ran = command(f"audit {path}")
    assert (ran.status, ran.out) == (2, "")
    assert ran.err.startswith(f"error: {path}: ")
    return ran.err


def two_requests():
    """As another engine would write it: with `accepted` and `output`, and few other keys."""
    return {
        "config": {"groups": [{"kind": "full", "block_size": 4}], "num_blocks": 9},
        "requests": [
            {"id": "a", "prompt": [[7, 3]], "max_tokens": 9, "output": [5, 5, 1, 2]},
            {"id": "b", "prompt": [[7, 3], [5, 1], [9, 1]], "max_tokens": 1, "arrival": 2},
        ],
        "steps": [
            {
                "step": 0,
                "scheduled": [{"id": "a", "computed": 0, "tokens": 3, "admitted": True}],
                "tables": {"a": [[1]]},
            },
            {
                "step": 1,
                "scheduled": [{"id": "a", "computed": 3, "tokens": 3, "drafts": 2, "accepted": 1}],
                "tables": {"a": [[1, 2]]},
                "emitted": {"a": 2},
            },
            {
                "step": 2,
                "scheduled": [
                    {"id": "a", "computed": 5, "tokens": 1},
                    {"id": "b", "computed": 4, "tokens": 1, "admitted": True},
                ],
                "tables": {"a": [[1, 2]], "b": [[1, 3]]},
                "finished": ["a", "b"],
            },
        ],
    }


@pytest.mark.parametrize(("first_output", "kinds"), [(5, []), (6, ["wrong-read"])])
def test_a_hit_on_another_requests_output_is_judged_by_its_tokens(tmp_path, first_output, kinds):
    path = tmp_path / "other-engine.json"
    path.write_text(json.dumps(assign(two_requests(), "requests.0.output.0", first_output)))
    assert [finding.kind for finding in sim.audit(path).findings] == kinds


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("steps.1.step", 0, "step 0: it comes after step 0"),
        ("steps.2.step", 4, "step 2: it is missing"),
        ("steps.1.scheduled.0.id", "z", "step 1: scheduled: 'z' is not among the requests"),
        ("steps.1.scheduled.0.id", "b", "step 1: scheduled: b arrives only at step 2"),
        ("steps.1.scheduled.0.admitted", True, "step 1: scheduled: a is admitted while running"),
        ("steps.2.scheduled.1.admitted", False, "step 2: scheduled: b was never admitted"),
        ("steps.2.scheduled.1.id", "a", "step 2: scheduled: a has two rows"),
        ("steps.1.scheduled.0.computed", 2, "step 1: scheduled: a has computed = 2, but"),
        ("steps.1.scheduled.0.samples", False, "step 1: scheduled: a's row ends at token 4 of 4"),
        ("steps.1.scheduled.0.tokens", -1, "step 1: scheduled.0.tokens: must be between"),
        ("steps.1.scheduled.0.accepted", 3, "step 1: scheduled.0.accepted: is more than"),
        ("steps.1.scheduled.0.drafts", 3, "step 1: scheduled.0.drafts: must be fewer"),
        ("steps.1.emitted.a", 3, "step 1: emitted: a keeps 3 tokens, but its row returns 2"),
        ("steps.1.tables", {}, "step 1: tables: a is running, but has none"),
        ("steps.1.tables", None, "step 1: tables: this key is required"),
        ("steps.1.tables.a", [[1], [2]], "step 1: tables: a has 2 for 1 groups"),
        ("steps.1.tables.a.0.1", 9, "step 1: tables: there is no block 9"),
        ("steps.1.tables.a.0.1", "2", "step 1: tables.a.0.1: expected a whole number"),
        ("steps.1.free_queue", [99], "step 1: free_queue: there is no block 99"),
        ("steps.1.zero", [99], "step 1: zero: there is no block 99"),
        ("steps.1.copies", [[1]], "step 1: copies.0: expected [source, destination]"),
        ("steps.1.finished", ["a"], "step 2: scheduled: 'a' has already ended"),
        ("steps.2.preempted", ["b"], "step 2: preempted: b is not running"),
        ("steps.2.finished", ["a"], "step 2: the recording is cut off here: b has not ended"),
        ("steps.1.sceduled", [], "step 1: sceduled: unknown key; did you mean 'scheduled'"),
        ("steps.1", 5, "after step 0: the step: expected a table"),
        ("steps", None, "steps: a recording needs this list"),
        ("version", 2, "reads version 1"),
    ],
)
def test_an_inconsistency(tmp_path, key, value, message):
    assert message in error_of(tmp_path, assign(two_requests(), key, value))


def test_steps_cut_off(tmp_path):
    recording = json.loads(PLAIN.read_text())
    del recording["steps"][12:]
    assert "step 11: the recording is cut off" in error_of(tmp_path, recording)


def test_bytes_cut_off(tmp_path):
    text = json.dumps(json.loads(PLAIN.read_text()))
    cut = text[: text.index('"step": 12') + 60]
    assert "in or after step 12: not valid JSON" in error_of(tmp_path, cut)


def test_a_stream_cut_off(tmp_path):
    lines = STREAMED.read_text().splitlines(keepends=True)
    assert "after step 2: the recording is cut off" in error_of(tmp_path, "".join(lines[:4]))
    half_a_line = error_of(tmp_path, "".join(lines[:4]) + lines[4][:20])
    assert "line 5: not valid JSON" in half_a_line
    assert "after step 2" in half_a_line


def leaves(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for name in node if isinstance(node, dict) else range(len(node)):
            yield from leaves(node[name], (*path, str(name)))


STREAM = [json.loads(line) for line in STREAMED.read_text().splitlines()]
VALUES = st.none() | st.booleans() | st.integers(-1, 12) | st.sampled_from(["a", "r0", [], {}, [0]])


@given(data=st.data(), streamed=st.booleans(), keep_going=st.booleans())
def test_any_changed_value_gives_a_result_or_a_clear_error(
    tmp_path_factory, data, streamed, keep_going
):
    document = STREAM if streamed else two_requests()
    key = ".".join(data.draw(st.sampled_from(list(leaves(document))[1:])))
    changed = assign(document, key, data.draw(VALUES))
    path = tmp_path_factory.getbasetemp() / "changed.json"
    path.write_text("\n".join(map(json.dumps, changed if streamed else [changed])))
    try:
        outcome = sim.audit(path, keep_going=keep_going).status
    except sim.InputError as error:
        outcome = str(error)
    assert outcome in ("clean", "findings", "refused") or outcome.startswith(str(path))


def test_a_step_cannot_hide_on_the_last_line(tmp_path):
    *lines, last, _ = STREAM
    text = "\n".join(map(json.dumps, [*lines, last | {"end": "stopped"}]))
    assert "end needs a line of its own" in error_of(tmp_path, text)


@pytest.mark.parametrize("head", ["# a comment", '{"config": {}}', '{"streamed": tr'])
def test_a_stream_without_its_head(tmp_path, head):
    path = tmp_path / "bad.jsonl"
    path.write_text(f'{head}\n{{"step": 0}}\n')
    with pytest.raises(sim.InputError, match="line 1, before the first step"):
        sim.audit(path)
