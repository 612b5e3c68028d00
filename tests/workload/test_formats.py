import gzip
import json

import pytest

import sim
from tests.workload.samples import (
    BENCH,
    ROWS,
    START_NS,
    TIMED,
    UNTIMED,
    bailian,
    exported,
    hits,
    json_lines,
    mooncake,
    on_trace,
    read,
    rows,
    sharegpt,
)

SAVED = {
    "as it is": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16, gzipped": lambda text: gzip.compress(text.encode("utf-16")),
    "fenced": lambda text: f"```\n{text}\n```\n".encode(),
}
OWN_TABLE = "in;start;out\n1200;0;7\n30;25;12\n45;1500;3\n"
OWN_COLUMNS = {"time": "start", "prompt": "in", "output": "out"}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", TIMED)
def test_every_format_gives_the_same_requests(save, name, how):
    assert rows(save(SAVED[how](TIMED[name]))) == ROWS


@pytest.mark.parametrize("name", UNTIMED)
def test_a_trace_without_times_arrives_at_the_rate_and_says_so(save, name):
    arrivals, notes = read(save(UNTIMED[name]))
    slower = rows(save(UNTIMED[name]), arrival_rate=1)
    assert [arrival[1:3] for arrival in arrivals] == [row[1:] for row in ROWS]
    assert slower[2][0] == pytest.approx(10 * arrivals[2].time_us, abs=10)
    assert arrivals[2].time_us > 0
    assert any("workload.arrival_rate" in note for note in notes)


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (OWN_TABLE, {"columns": OWN_COLUMNS, "time_unit": "ms"}),
        (OWN_TABLE.replace("start", "Start (ms)"), {"columns": OWN_COLUMNS}),
        (OWN_TABLE.replace("out\n", "out\ntokens;ms;tokens\n"), {"columns": OWN_COLUMNS}),
        (OWN_TABLE[13:], {"columns": {"prompt": 1, "time": 2, "output": 3}, "time_unit": "ms"}),
        (TIMED["vidur.csv"].replace("arrived_at", "t_s"), {"columns": {"time": "t_s"}}),
        (
            json_lines(*({"start": t, "In": n, "out": out} for t, n, out in ROWS)),
            {"columns": OWN_COLUMNS, "time_unit": "us"},
        ),
        (mooncake(*((t / 1e6, n, out) for t, n, out in ROWS)), {"time_unit": "s"}),
        (json.dumps([*map(json.loads, TIMED["mooncake.jsonl"].splitlines())], indent=2), {}),
        (TIMED["vidur.csv"].replace(",", ";").replace(".", ","), {}),
        (TIMED["burstgpt.csv"].replace(",", ";"), {}),
        ("timestamp,input_length,output_length\n500,1200,7\n525,30,12\n2.000,45,3\n", {}),
    ],
)
def test_names_units_and_marks_come_from_the_file_or_from_keys(save, content, keys):
    assert rows(save(content), **keys) == ROWS


@pytest.mark.parametrize(
    ("cells", "key", "values"),
    [
        (("0", "5"), "time_unit", {"s": 5_000_000, "ms": 5_000}),
        (
            ("01/02/2023 10:00", "02/02/2023 10:00"),
            "date_order",
            {"day-first": 86_400 * 10**6, "month-first": 31 * 86_400 * 10**6},
        ),
        (("0", "1,500"), "decimal_mark", {",": 1_500, ".": 1_500_000}),
    ],
)
def test_an_ambiguous_file_names_the_key_that_settles_it(save, cells, key, values):
    path = save("start;in;out\n" + "".join(f"{cell};5;5\n" for cell in cells))
    keys = {"columns": OWN_COLUMNS, "skip_bad_rows": True, "time_unit": "ms", key: None}
    with pytest.raises(sim.InputError, match=f"line [23]: start: .* set workload.{key}"):
        rows(path, **keys)
    assert {value: rows(path, **keys | {key: value})[1][0] for value in values} == values


def test_seconds_in_a_format_of_milliseconds_are_doubted(save):
    path = save(mooncake(*((n / 4, 5, 5, [1]) for n in range(20))))
    (note,) = read(path)[1]
    assert "seconds or milliseconds" in note
    assert read(path, time_unit="s")[1] == []


def test_time_scale_stretches_the_gaps(save):
    scenario = on_trace(save(TIMED["vidur.csv"]), **{"workload.time_scale": 0})
    assert sim.run(scenario).stats.steps == 12


def test_bailian_ids_stand_for_16_tokens_and_count_only_as_a_prefix(save):
    turns = bailian(0, 40, 1, [1, 2, 3]), bailian(1, 60, 1, [1, 2, 9, 4]), bailian(2, 20, 1, [5, 2])
    assert hits(save(json_lines(*turns))) == 32


def test_ids_of_another_size_name_their_key_and_huge_ones_are_shared(save):
    path = save(mooncake((0, 16, 1, [2**64, -1]), (900, 24, 1, [2**64, -1, 5])))
    with pytest.raises(sim.InputError, match=r"workload\.tokens_per_id .* 8 would fit"):
        rows(path)
    assert hits(path, **{"workload.tokens_per_id": 8}) == 16


# The last token of an answer is sampled and never computed, so a turn finds all but that one.
CONVERSATIONS = {
    "burstgpt": "Timestamp,Session ID,Request tokens,Response tokens\n"
    "9,a,130,5\n0,a,100,10\n5,b,100,10\n20,a,50,5\n",
    "sharegpt": sharegpt(["q" * 400, "a" * 40, "r" * 80, "b" * 20], ["z" * 400, "a" * 40]),
    "aiperf input": json_lines(
        {"session_id": "a", "input_length": 100, "output_length": 10},
        {"session_id": "b", "input_length": 100, "output_length": 10},
        {"session_id": "a", "input_length": 20, "output_length": 5, "delay": 1000},
    ),
    "aiperf export": json_lines(
        exported(0, 100, 10, conversation_id="a"),
        exported(10**6, 100, 10, conversation_id="b"),
        exported(2 * 10**6, 130, 5, conversation_id="a"),
    ),
}


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_a_turn_shares_the_prompt_and_the_answer_before_it(save, name):
    path = save(CONVERSATIONS[name])
    assert (130, 5) in [row[1:] for row in rows(path)]
    assert hits(path) == 109


def test_rows_without_a_session_share_nothing(save):
    assert hits(save(CONVERSATIONS["burstgpt"].replace(",a,", ",NaN,"))) == 0


def test_a_recorded_conversation_keeps_its_sharing(save, tmp_path):
    record = tmp_path / "record.json"
    scenario = on_trace(save(CONVERSATIONS["burstgpt"]), **{"config.prefix_caching": True})
    assert sim.run(scenario, record=record).stats.prefix_hit_tokens == 96
    audited = sim.audit(record)
    assert (audited.status, audited.stats.prefix_hit_tokens) == ("clean", 96)


def test_a_delay_counts_from_the_end_of_the_turn_before(save):
    assert rows(save(CONVERSATIONS["aiperf input"]), step_ms=10)[2][0] == 1_100_000


def test_texts_share_their_common_start(save):
    texts = ({"text_input": "s" * 600 + own * 99, "output_length": 1} for own in "ab")
    assert hits(save(json_lines(*texts))) == 128


def test_failed_requests_are_counted_and_do_not_move_the_start(save):
    failed = {"input_lens": [9], "output_lens": [0], "start_times": [0.0], "errors": ["timeout"]}
    path = save(json.dumps({key: failed[key] + BENCH[key] for key in BENCH}))
    result = sim.run(on_trace(path))
    assert rows(path)[:3] == ROWS
    assert (result.stats.requests_finished, result.stats.requests_empty) == (3, 1)


def test_an_export_has_warm_ups_failures_and_cancellations(save):
    cancelled = {"was_cancelled": True, "cancellation_time_ns": START_NS + 10**8}
    export = json_lines(
        exported(-5, 10, 10, benchmark_phase="warmup"),
        exported(0, 20, None, {"code": 499}, **cancelled),
        exported(1, None, None, {"code": 500}),
        exported(2, 30, 3),
    )
    result = sim.run(on_trace(save(export)))
    stats = result.stats
    assert (stats.requests_finished, stats.requests_aborted, stats.requests_empty) == (1, 1, 1)
    assert "1 warm-up requests of the trace" in result.not_checked


@pytest.mark.parametrize("bad", ["vidur.csv:x,1,1\n1,2\n", 'mooncake.jsonl:{"timestamp": x\n{}\n'])
def test_bad_rows_are_skipped_only_on_request_and_then_counted(save, bad):
    name, _, lines = bad.partition(":")
    *before, last = TIMED[name].splitlines(keepends=True)
    path = save("".join([*before, lines, last]))
    with pytest.raises(sim.InputError, match=r"workload\.skip_bad_rows"):
        rows(path)
    arrivals, (note,) = read(path, skip_bad_rows=True)
    assert [arrival[:3] for arrival in arrivals] == ROWS
    assert note.startswith("2 trace rows that cannot be read")
