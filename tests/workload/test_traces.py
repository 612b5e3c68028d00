import gzip
import os
import threading

import pytest

import sim
from tests.support import start_engine
from tests.workload.samples import ROWS, TIMED, mooncake, on_trace, rows

AZURE = TIMED["azure-2023.csv"]
HEADER, *LINES = AZURE.splitlines(keepends=True)

VARIANTS = {
    "clean": AZURE,
    "crlf, no last newline": AZURE.replace("\n", "\r\n").rstrip(),
    "cr": AZURE.replace("\n", "\r"),
    "bom": AZURE.encode("utf-8-sig"),
    "utf-16 tabs": AZURE.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(AZURE.encode(), mtime=0),
    "semicolons, decimal commas": AZURE.replace(",", ";").replace(".", ","),
    "header case and spaces": " timestamp , Context Tokens,generated_tokens\n" + "".join(LINES),
    "title rows": ("Données exportées,,\n\n" + AZURE).encode("cp1252"),
    "blank rows": AZURE.replace("\n", "\n,,\n\n"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in AZURE.splitlines()),
    "thousands": AZURE.replace("1200", '"1,200"'),
    "floats": AZURE.replace("1200", "1200.0"),
    "exponent": AZURE.replace("1200", "1.2E+03"),
    "index column": "".join(f"{n or ''},{line}" for n, line in enumerate([HEADER, *LINES])),
    "time zone": AZURE.replace("00,", "00+00:00,", 1).replace("1200+00:00", "1200"),
    "month first": AZURE.replace("2023-11-16 18", "11/16/2023 6").replace("000,", "000 PM,"),
    "day first": AZURE.replace("2023-11-16", "16.11.2023"),
    "one ambiguous date": AZURE.replace("2023-11-16", "01/02/2023"),
    "month names": AZURE.replace("2023-11-16", "16 Nov 2023"),
    "weekday and zone": AZURE.replace("2023-11-16", "Thu Nov 16 2023").replace("0000,", " GMT,"),
    "short year": AZURE.replace("2023-11-16", "11/16/23"),
    "times alone": AZURE.replace("2023-11-16 ", ""),
    "utf-16 without a mark": AZURE.encode("utf-16-le"),
    "units": HEADER + "UTC,tokens,tokens\n" + "".join(LINES),
    "a title that names fields": "ContextTokens, GeneratedTokens\n" + AZURE,
    "totals": AZURE + "Total,1275,22\n",
    "excel's separator line": "sep=;\n" + AZURE.replace(",", ";"),
    "code fence": f"```csv\n{AZURE}```\n",
    "commented out": AZURE + "#" + LINES[0],
    "full-width digits": AZURE.replace("1200", "\uff11\uff12\uff10\uff10"),
    "a cell of two lines": AZURE.replace("s\n", "s,text\n").replace(",7\n", ',7,"a\nb,c"\n'),
    "two gzip members": gzip.compress(HEADER.encode()) + gzip.compress("".join(LINES).encode()),
    "unsorted": HEADER + "".join(reversed(LINES)),
    "concatenated": HEADER + LINES[0] + HEADER + LINES[1] + LINES[2],
}


@pytest.mark.parametrize("name", VARIANTS)
def test_an_azure_trace_as_people_save_it(save, name):
    assert rows(save(VARIANTS[name])) == ROWS


@pytest.mark.parametrize("name", ["clean", "unsorted"])
@pytest.mark.parametrize("limit", [1, 2, 9])
def test_limit_takes_the_earliest_rows(save, name, limit):
    assert rows(save(VARIANTS[name]), limit) == ROWS[:limit]


def test_a_trace_can_come_through_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    writer = threading.Thread(target=pipe.write_text, args=(AZURE,), daemon=True)
    writer.start()
    assert rows(str(pipe)) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no requests"),
        (HEADER, "no requests"),
        ("a,b,c\n1,2,3\n", "line 1: 'a,b,c' starts no trace"),
        ("TIMESTAMP,ContextTokens\n", "line 1: the column GeneratedTokens is missing"),
        (AZURE.replace(",30,", ",many,"), "line 3: ContextTokens: expected a number"),
        (AZURE.replace(",12\n", ",-12\n"), "line 3: GeneratedTokens"),
        (AZURE.replace(",12\n", ",1.5\n"), "line 3: GeneratedTokens"),
        (AZURE.replace("1200", "1,200"), "line 2: found 4 cells"),
        (AZURE[:-3], "line 4: found 2 cells"),
        (HEADER + "1700000000,5,5\n", "or milliseconds; set workload.time_unit"),
        (HEADER + "01/02/2024 10:00,5,5\n02/02/2024 10:00,5,5\n", "line 3: TIMESTAMP"),
        (gzip.compress(AZURE.encode(), mtime=0)[:-9], "cannot read the file"),
        (mooncake((0, 5, 5, [1])) + '{"timestamp": 1', "line 2: not valid JSON"),
        ('{"timestamp": 0, "input_length": 5}', "line 1: the key output_length is missing"),
        (mooncake(("soon", 5, 5, [1])), "line 1: timestamp"),
        (mooncake((0, 600, 5, [1, 2, 3])), "line 1: hash_ids: 600 tokens need 2 ids"),
        (mooncake((0, 5, 5, ["a"])), "line 1: hash_ids: expected a list of whole numbers"),
        ('{"chat_id": 1}', "'chat_id' starts no trace"),
        (AZURE.replace("2023-11-16 18:00:59.5250000", "#VALUE!"), "line 3: TIMESTAMP"),
        (HEADER + "00:59.5,5,5\n", "only minutes and seconds"),
        (HEADER + "23:59:59,5,5\n00:00:01,5,5\n", "past midnight"),
        ("[" + mooncake((0, 5, 5, [1])), "cut off"),
        (mooncake((None, 5, 5), (3, 5, 5)), "line 1: timestamp"),
        ('{"completed": 3, "total_input_tokens": 9}', "--save-detailed"),
        ('{"input_lens": [1, 2], "output_lens": [1]}', "output_lens: expected a list of 2"),
        ('{\n"input_lens": [\n1,\n2 3]}', "line 4: not valid JSON"),
        (b"PK\x03\x04", "Excel workbook"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("x" * (5 << 20), "line 1: longer than"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_trace_names_file_line_and_cause(save, content, message):
    path = save(content)
    with pytest.raises(sim.InputError) as error:
        rows(path)
    assert str(error.value).startswith(f"{path}: ")
    assert message in str(error.value)


def test_a_request_joins_at_the_first_step_not_before_it(save):
    steps = start_engine(on_trace(save(AZURE), **{"workload.step_ms": 25}))[1]
    assert [step.index for step in steps for row in step.rows if row.admitted] == [0, 1, 60]


def test_without_step_ms_a_long_prefill_delays_the_next_request(save):
    steps = start_engine(on_trace(save(AZURE)))[1]
    assert [step.index for step in steps for row in step.rows if row.admitted] == [0, 1, 13]


def test_mooncake_ids_share_512_tokens_each_and_azure_prompts_nothing(save):
    trace = mooncake((0, 1100, 2, [7, 8, 9]), (900, 1500, 2, [7.0, 8, 3]), (1800, 600, 2, [8, 7]))
    caching = {"config.prefix_caching": True}
    assert sim.run(on_trace(save(trace), **caching)).stats.prefix_hit_tokens == 1024
    assert sim.run(on_trace(save(AZURE), **caching)).stats.prefix_hit_tokens == 0


def test_rows_that_no_server_takes_are_counted_and_reported(save):
    extra = "2023-11-16 18:02:00,0,0\n2023-11-16 18:02:01,1000000000000,5\n"
    result = sim.run(on_trace(save(AZURE + extra)))
    stats = result.stats
    assert (stats.requests_finished, stats.requests_empty, stats.requests_too_long) == (3, 1, 1)
    assert len(result.not_checked) == 2


def test_a_trace_of_which_nothing_can_be_served_is_not_clean(save):
    assert sim.run(on_trace(save(AZURE), **{"config.max_model_len": 20})).status == "unchecked"


def test_rows_without_hash_ids_and_rows_beyond_the_limit_are_reported(save):
    trace = mooncake((0, 5, 1, [1]), (1, 5, 1, [1]), (2, 5, 1, [1])).replace("hash_ids", "blocks")
    limit, sharing = sim.run(on_trace(save(trace), **{"workload.limit": 2})).not_checked
    assert "after the first 2" in limit
    assert "2 trace rows that have no hash_ids" in sharing


def test_an_empty_name_is_no_trace():
    with pytest.raises(sim.InputError, match="name is empty"):
        on_trace("")
