"""What databases, spreadsheets and data frames write is read as meant, or the cause is named."""

import bz2
import gzip
import io
import json
import lzma
import tarfile

import pytest

import sim
from tests.workload.samples import json_lines, read, rows

COLUMNS = {"time": "start", "prompt": "in", "output": "out"}
LENGTHS = {"prompt": "in", "output": "out"}
TWO = [(0, 100, 10), (4_000_000, 200, 20)]
DAY = 86_400 * 10**6


def table(first, second, header="start"):
    return f"{header},in,out\n{first},100,10\n{second},200,20\n"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2023-11-05 01:59:58 -0700", "2023-11-05 01:00:02 -0800"),
        ("16/Nov/2023:18:15:46 +0000", "16/Nov/2023:18:15:50 +0000"),
        ("11/16/23 11:59:58 AM", "11/16/23 12:00:02 PM"),
        ("31.12.2023 23:59:58", "01.01.2024 00:00:02"),
        ("12/31/2023 23:59:58", "01/01/2024 00:00:02"),
        ("2023-11-16 11:59:58.000000 AM +01:00", "2023-11-16 12:00:02.000000 PM +01:00"),
        ("2023-11-16 12:59:58.000000 PM +01:00", "2023-11-16 01:00:02.000000 PM +01:00"),
        ("2024-02-01 10:00:00 IST", "2024-02-01 10:00:04 IST"),
        ("2024-02-01 09:00:00 UTC", "2024-02-01 10:00:04 GMT+1"),
        ("2024-02-01 09:00:00Z", "2024-02-01 14:30:04 UTC+5:30"),
        ("2024-02-01 10:00:00 +0100 CET", "2024-02-01T10:00:04+01:00[Europe/Paris]"),
        ("2024-02-01 10:00:00 Europe/Berlin", "2024-02-01 09:00:04Z"),
        ("Thu Feb  1 10:00:00 PST 2024", "Thu Feb  1 10:00:04 PST 2024"),
        ('"Feb 1, 2024 @ 10:00:00.100"', '"Feb 1, 2024 @ 10:00:04.100"'),
        ("0 days 23:59:58.5", "1 days 00:00:02.500000"),
        ("23:59:58", '"1 day, 0:00:02"'),
        ("20231116181558", "20231116181602"),
        ("20231116T181558Z", "20231116T181602Z"),
        ("20231116181558250", "20231116181602250"),
        ("1970-01-01 00:00:00", "1970-01-01 00:00:04"),
    ],
)
def test_spellings_of_times(save, first, second):
    assert rows(save(table(first, second)), columns=COLUMNS) == TWO


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("2024-02-01 10:00:00", "0001-01-01T00:00:00Z", "line 3: .* a missing time"),
        ("0001-01-01T00:00:00Z", "2024-02-01 10:00:00", "line 2: .* a missing time"),
        ("2024-02-01 10:00:00", "1970-01-01 00:00:00", "line 3: .* a missing time"),
        ("1970-01-01 00:00:00", "2024-02-01 10:00:00", "decades after the first time"),
        ("2024-02-01 10:00:00", "9999-12-31 23:59:59", "a missing time"),
        ("2024-02-01 10:00:00", "2024-02-01 10:00:04 GMT+1", "some have none"),
        ("2024-02-01 10:00:00 IST", "2024-02-01 10:00:04 UTC", "only an abbreviation"),
        ("2024-02-01 10:00:00 IST", "2024-02-01T10:00:04Z", "only an abbreviation"),
        ("2023-11-05 01:59:58 PDT", "2023-11-05 01:00:02 PST", "line 3: .* an offset such as"),
        ("2023-10-29 02:30:00 Europe/Berlin", "", "clocks of Europe/Berlin change"),
        ("2024-02-01 10:00:00 Europe/Atlantis", "", "line 2: .* expected a date"),
        ("01/02/2024 10:00:00", "02/01/2024 10:00:04", "line 3: .* workload.date_order"),
        ("01/02/2024 10:00:00", "13/02/2024 10:00:04", "line 3: .* workload.date_order"),
        ("01/02/2024 10:00:00", "2024-02-01 10:00:04", "line 3: .* workload.date_order"),
        ("2024-02-01 10:00:00", "01/02/2024 10:00:04", "line 3: .* workload.date_order"),
        ("13/02/2024 10:00:00", "02/14/2024 10:00:04", "line 3: .* expected a date"),
        ("Dec 31 23:59:58", "Jan 1 00:00:02", "line 2: .* expected a date"),
        ("2024-02-01 10:00:00 soon", "", "expected a date"),
        ("45246.76096", "45246.76101", "time_unit .* days for a spreadsheet"),
        ("59:56.7", "00:01.0", "only minutes and seconds, so export it again$"),
    ],
)
def test_times_that_cannot_be_trusted(save, first, second, cause):
    with pytest.raises(sim.InputError, match=cause):
        rows(save(table(first, second)), columns=COLUMNS)


def test_zero_among_times_since_1970_is_a_bad_row(save):
    path = save(table(1700000000, 0) + "1700000004,200,20\n")
    assert rows(path, columns=COLUMNS, time_unit="s", skip_bad_rows=True) == TWO


def test_a_unit_makes_a_number_of_what_looks_like_a_date(save):
    assert (
        rows(save(table(45246.25, 45247.75)), columns=COLUMNS, time_unit="days")[1][0] == 1.5 * DAY
    )
    compact = save(table(20231116181558, 20231116181602))
    assert rows(compact, columns=COLUMNS, time_unit="us")[1][0] == 44


@pytest.mark.parametrize(
    "content",
    [
        table("2024-02-01,10:00:00", "2024-02-03,10:00:04", "Date,start"),
        table("2024-02-01,10:00:00", "2024-02-03,10:00:04", "start,clock"),
        table("10:00:00 AM,20240201", "10:00:04 AM,20240203", "start,day"),
        json_lines(
            {"on": "1 Feb 2024", "start": "10:00:00", "in": 100, "out": 10},
            {"on": "3 Feb 2024", "start": "10:00:04", "in": 200, "out": 20},
        ),
    ],
)
def test_a_date_and_a_time_of_day_are_joined(save, content):
    assert rows(save(content), columns=COLUMNS)[1] == (2 * DAY + 4_000_000, 200, 20)


def test_a_column_of_days_that_are_no_dates_is_not_ignored(save):
    with pytest.raises(sim.InputError, match=r"line 2: start: expected a date .* 'Mon 10:00:00'"):
        rows(save(table("Mon,10:00:00", "Tue,10:00:04", "day,start")), columns=COLUMNS)


def test_a_name_may_begin_as_a_comment_or_a_total_does(save):
    keys = {"columns": COLUMNS, "time_unit": "s"}
    content = table("#1,0", "Total,4", "id,start")
    assert rows(save(content + "# a comment, with, four, cells\n"), **keys) == TWO
    for name in ("#ops", "Total"):
        with pytest.raises(sim.InputError, match="line 4: in: expected a number"):
            rows(save(content + f"{name},5,3OO,10\n"), **keys)


@pytest.mark.parametrize(
    ("ending", "note"),
    [
        ("\n4,300,30\n", "1 trace rows that hold the sums of the rows above"),
        (",300,30\n", "1 trace rows that hold the sums of the rows above"),
        ("#5,1,1\n", "1 trace rows that are commented out"),
        ("(2 rows)\n", None),
        ("2 rows in set (0.01 sec)\n", None),
    ],
)
def test_what_follows_the_rows_is_no_request(save, ending, note):
    arrivals, notes = read(save(table(0, 4) + ending), columns=COLUMNS, time_unit="s")
    assert ([arrival[:3] for arrival in arrivals], notes) == (TWO, [note] if note else [])


def test_sums_in_a_table_without_times(save):
    assert len(rows(save(table("a", "b") + "Total,300,30\n"), columns=LENGTHS)) == 2
    arrivals, notes = read(save(table("a", "b") + "c,300,30\n"), columns=LENGTHS)
    assert (len(arrivals), "sums of the others" in notes[-1]) == (3, True)


@pytest.mark.parametrize(("name", "shares"), [("a", True), ("\\N", False), ("<NA>", False)])
def test_a_null_is_no_session(save, name, shares):
    arrivals = read(save(table(name, name)), columns={**LENGTHS, "session": "start"})[0]
    assert bool(arrivals[1].shared) == shares


RECORDS = [
    {"timestamp": time // 1000, "input_length": prompt, "output_length": output}
    for time, prompt, output in TWO
]
BY_COLUMN = {name: [record[name] for record in RECORDS] for name in RECORDS[0]}


@pytest.mark.parametrize(
    "frame",
    [
        {name: dict(enumerate(column)) for name, column in BY_COLUMN.items()},
        dict(enumerate(RECORDS)),
        {"columns": list(BY_COLUMN), "data": [list(record.values()) for record in RECORDS]},
        {"schema": {}, "data": RECORDS},
        BY_COLUMN,
    ],
)
def test_a_data_frame_in_any_orientation(save, frame):
    assert rows(save(json.dumps(frame))) == TWO
    with pytest.raises(sim.InputError, match="line 1: row 2: input_length"):
        rows(save(json.dumps(frame).replace("200", '"many"')))


def test_nested_keys(save):
    log = ({"at": {"t": t}, "Usage": {"In": n, "out": [out]}} for t, n, out in TWO)
    columns = {"time": "at.t", "prompt": "Usage.In", "output": "usage.out.0"}
    assert rows(save(json_lines(*log)), columns=columns, time_unit="us") == TWO


def test_an_archive_is_named(save):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("trace.csv"))
    with pytest.raises(sim.InputError, match=r"not text.* tar archive"):
        rows(save(gzip.compress(packed.getvalue())))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", table(0, 4), "not a scenario; .* --trace"),
        ("a.jsonl", json_lines(*RECORDS), "--trace"),
        ("a.json", json.dumps(RECORDS), "--trace"),
        ("a.jsonl", '{"streamed":true,"name":"ri', "the file is cut off$"),
    ],
)
def test_a_file_that_is_no_scenario(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(sim.InputError, match=cause):
        sim.load(tmp_path / name)


@pytest.mark.parametrize("bad", ["0,NULL,NULL", "0.5,,", "x,n/a,5", "0.8,-3,4"])
def test_a_bad_first_row_without_a_header_is_no_title(save, bad):
    path = save(f"2024 export, week 3\n\n{bad}\n1,100,10\n5,200,20\n")
    keys = {"columns": {"time": 1, "prompt": 2, "output": 3}, "time_unit": "s"}
    with pytest.raises(sim.InputError, match="line 3: column"):
        rows(path, **keys)
    assert rows(path, **keys, skip_bad_rows=True) == TWO
    assert "1 trace rows that cannot be read" in read(path, **keys, skip_bad_rows=True)[1][0]


def test_a_time_that_is_nan_is_not_blamed_on_the_unit(save):
    path = save('{"timestamp": NaN, "input_length": 5, "output_length": 1}\n')
    with pytest.raises(sim.InputError, match="expected a number, not nan"):
        rows(path)


@pytest.mark.parametrize(
    "pack", [bz2.compress, lzma.compress, lambda d: gzip.compress(gzip.compress(d))]
)
def test_other_compression_is_refused(save, pack):
    with pytest.raises(sim.InputError, match="not text, plain or gzipped once; unpack"):
        rows(save(pack(table(0, 4).encode())), columns=COLUMNS)
