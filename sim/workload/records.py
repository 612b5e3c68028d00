"""Read a trace in JSON. Its first object tells the format, and only that reader is imported."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain
from typing import Any

from sim.errors import excerpt
from sim.workload.arrival import Arrival
from sim.workload.fields import MOONCAKE, ROLES, Fields, Format, recognise
from sim.workload.reading import CONTENT, MODES, OUTPUT_LIMITS, BadLine, BadTrace, Entry, Reading

_Reader = Callable[[Entry], Iterable[Arrival]]

_BENCH_KEYS = ("input_lens", "output_lens", "total_input_tokens")
_AIPERF_KEYS = frozenset(
    ("session_id", "delay", "text_input", "messages", "payload", "payloads", "turns", "extra")
).union(CONTENT, MODES)
"""A row that has one of these is AIPerf's input, and not just a row of Mooncake's."""


def json_rows(objects: Iterable[Entry], reading: Reading) -> Iterator[Arrival]:
    """Hand each object of the file to the reader of the file's format."""
    entries = _with_plain_keys(_entries(iter(objects), reading), reading)
    if (first := next(entries, None)) is None:
        return
    read, last_rows = _reader(first, reading)
    for entry in chain([first], entries):
        try:
            yield from read(entry)
        except BadLine as bad:
            reading.skip(bad)
    yield from last_rows


def _reader(first: Entry, reading: Reading) -> tuple[_Reader, Iterable[Arrival]]:
    """Return the function that reads an object, and the rows that it holds back until the end."""
    form = recognise(list(first), reading)
    if form and (reading.columns or form is not MOONCAKE):
        return _reader_of_fields(first, form, reading), ()
    if first.keys() & _BENCH_KEYS:
        from sim.workload.results import bench_rows

        return partial(bench_rows, reading=reading), ()
    if "metadata" in first and "metrics" in first:
        from sim.workload.results import AiperfExport

        return AiperfExport(reading).rows, ()
    if field := _conversation_field(first):
        from sim.workload.chats import ShareGpt

        chats = ShareGpt(field, reading)
        return chats.rows, chats.due()
    if form or first.keys() & {"input_length", *_AIPERF_KEYS}:
        return _reader_of_mooncake_or_aiperf(first, reading), ()
    raise BadTrace(
        f"an object with the keys {excerpt(', '.join(first))} starts no trace that kvsan "
        "knows; name its keys with workload.columns.time, workload.columns.prompt and "
        "workload.columns.output, nested ones as in usage.prompt_tokens"
    )


def _conversation_field(entry: Entry) -> str | None:
    """Return the key of a whole conversation. `messages` is one only if it ends with an answer."""
    match entry.get("messages"):
        case [*_, {"role": "assistant"}]:
            if entry.keys().isdisjoint(("output_length", *OUTPUT_LIMITS, *MODES)):
                return "messages"
    return next((name for name in ("conversations", "conversation") if name in entry), None)


def _reader_of_mooncake_or_aiperf(first: Entry, reading: Reading) -> _Reader:
    """AIPerf's keys may turn up in any row. The rows without them take the faster reader."""
    is_mooncake = _AIPERF_KEYS.isdisjoint(first) and any(n.startswith("timestamp") for n in first)

    @cache
    def aiperf() -> _Reader:
        from sim.workload.aiperf import AiperfInput

        return AiperfInput(reading, has_times=is_mooncake or None).rows

    if not is_mooncake:
        return aiperf()
    mooncake = _reader_of_fields(first, MOONCAKE, reading)
    return lambda entry: mooncake(entry) if _AIPERF_KEYS.isdisjoint(entry) else aiperf()(entry)


def _reader_of_fields(first: Entry, form: Format, reading: Reading) -> _Reader:
    names = list(first)
    fields = Fields(names, form, reading, "key")
    fields.find_date(list(first.values()))
    # The first object may lack an optional key that later ones have.
    by_role = {role: _lower(str(name)) for role, name in fields.wanted.items() if name}
    by_role |= {role: names[place] for role, place in fields.places.items()}
    keys: list[Any] = [by_role.get(role) for role in ROLES]
    return lambda entry: [fields.row(*map(entry.get, keys))]


def _entries(objects: Iterator[Entry], reading: Reading) -> Iterator[Entry]:
    """Yield the objects, or their rows if the first of them is a whole data frame."""
    for first in objects:
        if first.keys() & _BENCH_KEYS or _frame_rows(first, reading) is None:
            yield from chain([first], objects)
            return
        for frame in chain([first], objects):
            for number, entry in enumerate(_frame_rows(frame, reading) or [frame], 1):
                reading.row_of_frame = f"row {number}: "
                yield entry
            reading.row_of_frame = ""


def _frame_rows(frame: Entry, reading: Reading) -> Iterator[Entry] | None:
    """Return the rows of a pandas data frame or of AIPerf's inputs.json, or None for any other."""
    values, data = list(frame.values()), frame.get("data")
    if isinstance(data, list) and isinstance(names := frame.get("columns"), list):
        if not all(isinstance(row, list) and len(row) == len(names) for row in data):
            raise BadTrace(f"data: expected rows of {len(names)} values, one for each column")
        return (dict(zip(map(str, names), row, strict=True)) for row in data)
    if isinstance(data, list) and ("schema" in frame or _holds_payloads(data)):
        return iter(data) if all(type(row) is dict for row in data) else None
    if values and all(type(value) is dict for value in values):
        if all(map(str.isdecimal, frame)):
            return iter(values)
        if recognise(list(frame), reading) and all(v.keys() == values[0].keys() for v in values):
            return ({name: column[row] for name, column in frame.items()} for row in values[0])
    if all(type(value) is list for value in values) and recognise(list(frame), reading):
        if len(set(map(len, values))) > 1:
            raise BadTrace("the columns are lists of different lengths")
        return (dict(zip(frame, row, strict=True)) for row in zip(*values, strict=True))
    return None


def _holds_payloads(data: list[Any]) -> bool:
    return any(type(session) is dict and "payloads" in session for session in data)


def _with_plain_keys(entries: Iterator[Entry], reading: Reading) -> Iterator[Entry]:
    """Put the keys in lower case, and make a key of each path such as `usage.prompt_tokens`."""
    paths = [_lower(name) for name in reading.columns.values() if "." in str(name)]
    lower_names: Iterable[str] = ()
    for entry in entries:
        if entry.keys() != lower_names:
            entry = {_lower(name): value for name, value in entry.items()}
            lower_names = set(entry)
        for path in paths:
            _copy_to_top(entry, path)
        yield entry


def _copy_to_top(entry: Entry, path: str) -> None:
    value: Any = entry
    for step in path.split("."):
        if isinstance(value, list) and step.isdecimal() and int(step[:18]) < len(value):
            value = value[int(step[:18])]
            continue
        names = value if isinstance(value, dict) else ()
        name = step if step in names else next((n for n in names if _lower(n) == step), None)
        if name is None:
            return
        value = value[name]
    entry.setdefault(path, value)


def _lower(name: str) -> str:
    return name.strip().lower()
