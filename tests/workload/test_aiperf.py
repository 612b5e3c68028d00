"""AIPerf's input files give the requests that AIPerf would send. Four letters make a token."""

import json
from contextlib import ExitStack

import pytest

import sim
from sim.config.workload import Workload
from sim.workload.trace import Trace
from tests.workload.samples import hits, json_lines, read, rows


def text(letter, tokens):
    return letter * 4 * tokens


def said(letter, tokens, role="user"):
    return {"role": role, "content": text(letter, tokens)}


def lengths(path, **keys):
    return [row[1:] for row in rows(path, **keys)]


def unchecked(path, **keys):
    with ExitStack() as cleanup:
        return list(Trace(Workload(trace=path, **keys), 0, cleanup).unchecked())


FIRST = {"text": text("a", 100), "output_length": 10}
SECOND = {"text": text("b", 20), "output_length": 5, "delay": 1000}


@pytest.mark.parametrize(
    "prompt",
    [
        {"text": text("a", 30)},
        {"type": "single_turn", "texts": [text("a", 10), text("b", 20)]},
        {"texts": [{"name": "q", "contents": [text("a", 10), text("b", 20)]}]},
        {"messages": [said("a", 30)]},
        {"payload": {"prompt": [*range(30)]}},
        {"payload": {"prompt": [text("a", 30)]}},
        {"payload": {"instructions": text("s", 10), "input": text("a", 20)}},
    ],
)
def test_each_form_of_a_prompt_has_its_length(save, prompt):
    path = save(json_lines(*({**prompt, "output_length": 3, "timestamp": t} for t in (5, 7))))
    assert rows(path) == [(0, 30, 3), (2000, 30, 3)]


def test_text_without_an_output_length_runs_and_says_what_is_assumed(save):
    path = save(json_lines({"text": text("a", 30)}))
    assert lengths(path) == [(30, 128)]
    assert any("workload.output_length" in note for note in read(path)[1])
    assert lengths(path, output_length=7) == [(30, 7)]


def test_a_single_turn_session_orders_its_rows_and_keeps_no_history(save):
    path = save(json_lines({"session_id": "s", **FIRST}, {"session_id": "s", **SECOND}))
    assert rows(path, step_ms=10) == [(0, 100, 10), (1_100_000, 20, 5)]


@pytest.mark.parametrize(
    "entries",
    [
        [{"turns": [FIRST, SECOND]}],
        [{"session_id": "s", "turns": [FIRST]}, {"session_id": "s", "turns": [SECOND]}],
    ],
)
def test_a_multi_turn_session_adds_up(save, entries):
    path = save(json_lines(*entries))
    assert rows(path, step_ms=10) == [(0, 100, 10), (1_100_000, 130, 5)]
    assert hits(path) == 109


def test_a_leading_system_turn_is_in_every_prompt_and_is_no_request(save):
    system = {"role": "System ", "text": text("s", 7)}
    assert lengths(save(json_lines({"turns": [system, FIRST, SECOND]}))) == [(107, 10), (137, 5)]
    sent = {**system, "output_length": 1}
    assert lengths(save(json_lines({"turns": [sent, FIRST]}))) == [(7, 1), (108, 10)]


@pytest.mark.parametrize(
    ("mode", "second_prompt", "shared"),
    [
        ({}, 20, 0),
        ({"message_mode": "history"}, 20, 0),
        ({"message_mode": "delta"}, 130, 109),
        ({"assistant_responses": "recorded"}, 20, 0),
        ({"assistant_responses": "live"}, 130, 109),
        ({"context_mode": "message_array_with_responses"}, 20, 0),
        ({"context_mode": "deltas_with_responses"}, 120, 100),
        ({"context_mode": "DELTAS_WITHOUT_RESPONSES"}, 130, 109),
    ],
)
def test_the_mode_decides_what_a_later_turn_holds(save, mode, second_prompt, shared):
    turns = [
        {"messages": [said("a", 100)], "max_tokens": 10},
        {"messages": [said("b", 20)], "max_tokens": 5, "delay": 1000},
    ]
    counted = [
        {"input_length": 100, "output_length": 10},
        {"input_length": 20, "output_length": 5, "delay": 1000},
    ]
    files = [[{"session_id": "s", **mode, **turn} for turn in turns]]
    if mode:
        files += [[{**mode, "turns": turns}], [{**mode, "turns": [FIRST, SECOND]}]]
    if shared:
        files += [[{"session_id": "s", **mode, **turn} for turn in counted]]
    for entries in files:
        path = save(json_lines(*entries))
        assert (lengths(path), hits(path)) == ([(100, 10), (second_prompt, 5)], shared)


def test_tools_count_once_in_a_session_of_deltas(save):
    turn = {"session_id": "s", "message_mode": "delta", "messages": [said("a", 10)]}
    turn |= {"output_length": 1}
    tools = {"tools": [text("t", 9)]}
    assert lengths(save(json_lines(turn | tools, turn, turn | tools))) == [
        (20, 1),
        (31, 1),
        (42, 1),
    ]


def test_tool_calls_count_beside_a_message_without_content(save):
    call = {"role": "assistant", "content": None, "tool_calls": [text("t", 9)]}
    assert lengths(save(json_lines({"messages": [call], "max_tokens": 2}))) == [(10, 2)]


def test_a_sharegpt_conversation_begins_with_its_system_prompt(save):
    entry = {"system": text("s", 7), "messages": [said("a", 10), said("b", 3, "assistant")]}
    assert lengths(save(json_lines(entry))) == [(17, 3)]


def test_the_inputs_that_aiperf_saves(save):
    payloads = [{"messages": [said("a", n)], "max_completion_tokens": 4} for n in (10, 30)]
    path = save(json.dumps({"data": [{"session_id": "s", "payloads": payloads}]}, indent=2))
    assert lengths(path) == [(10, 4), (30, 4)]


def test_extra_overrides_the_limit_and_asks_for_several_answers(save):
    plain = {"timestamp": 0, "input_length": 9, "output_length": 10}
    path = save(json_lines(plain, plain | {"extra": {"max_tokens": 3, "n": 2}}))
    first, second, third = read(path)[0]
    assert (first[1:3], second[1:3], third[1:4]) == ((9, 10), (9, 3), second[1:4])
    assert second.output_base != third.output_base


@pytest.mark.parametrize("key", ["cache_salt", "model"])
def test_no_prefix_is_shared_across_salts_or_models(save, key):
    def shared(*values):
        sent = ({**FIRST, "timestamp": 1000 * n, "extra": {key: v}} for n, v in enumerate(values))
        return hits(save(json_lines(*sent)))

    assert (shared("x", "x"), shared("x", "y"), shared("x", "y", "y")) == (99, 0, 99)


@pytest.mark.parametrize(
    "entry",
    [
        {"text": text("a", 10), "images": ["a.png"], "audio": "a.wav"},
        {"text": text("a", 10), "image_uuids": ["1", "2"]},
        {"messages": [{"role": "user", "content": [{"text": text("a", 10)}, *[{"url": "u"}] * 2]}]},
    ],
)
def test_media_are_unchecked_until_their_length_is_given(save, entry):
    path = save(json_lines(entry | {"output_length": 1}))
    (left_out,) = unchecked(path)
    assert left_out.what.startswith("2 images")
    for tokens in (0, 50):
        assert unchecked(path, tokens_per_media=tokens) == []
        assert lengths(path, tokens_per_media=tokens) == [(10 + 2 * tokens, 1)]


def test_ids_may_cover_only_a_prefix_once_their_size_is_stated(save):
    row = {"input_length": 1100, "output_length": 1, "hash_ids": [7]}
    path = save(json_lines(row | {"timestamp": 0}, row | {"timestamp": 1000}))
    with pytest.raises(sim.InputError, match="only a prefix, set it to 512"):
        rows(path)
    assert hits(path, **{"workload.tokens_per_id": 512}) == 512


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({**FIRST, "message_mode": "deltas"}, "message_mode: expected delta or history"),
        ({**FIRST, "context_mode": "message_array_without_responses"}, "context_mode: expected"),
        ({**FIRST, "message_mode": "delta", "assistant_responses": "recorded"}, "one mode"),
        ({"turns": [FIRST, {**FIRST, "forks": ["child"]}]}, "turn 2: forks: .* other sessions"),
        ({"turns": [FIRST, {**FIRST, "delay": -1}]}, "turn 2: delay"),
        ({"turns": [FIRST], "timestamp": 5}, "timestamp: it belongs in a turn"),
        ({"turns": []}, "turns: expected a list"),
        ({"turns": [{"role": "system"}, FIRST]}, "turn 1: a row needs"),
        ({"turns": [{"output_length": 1}]}, "turn 1: a row needs"),
        ({**FIRST, "texts": ["more"]}, "text and texts"),
        ({"text": 5}, "text: expected text"),
        ({**FIRST, "extra": {"messages": []}}, "extra: messages would replace"),
        ({**FIRST, "extra": {"truncate_prompt_tokens": 5}}, "truncate_prompt_tokens"),
        ({**FIRST, "extra": {"n": 0}}, "n: expected 1 to"),
        ({"payload": {"prompt": ["one", "two"]}}, "give each prompt a row"),
    ],
)
def test_what_cannot_be_honoured_is_named_with_its_line(save, entry, cause):
    with pytest.raises(sim.InputError, match=f"trace.txt: line 2: .*{cause}"):
        rows(save(json_lines(FIRST, entry)))
