"""Read a trace in JSON. Its first object tells the format, and only that reader is imported."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any

from sim.errors import excerpt
from sim.textfile import BadLine
from sim.workload import keys
from sim.workload.fields import ARGUMENTS, MOONCAKE, ROLES, Fields, Format, recognise
from sim.workload.objects import Objects
from sim.workload.reading import BadTrace, Entry, Reading, Row

_Reader = Callable[[Entry], Iterable[Row]]


class Records:
    """This hands each object of the file to the reader of the file's format."""

    def __init__(self, chunks: Iterator[str], reading: Reading) -> None:
        self._objects = Objects(chunks, reading)
        self._reading = reading
        self._row_of_frame = ""
        self._last_rows: Iterable[Row] = ()

    @property
    def line(self) -> int:
        return self._objects.line

    def rows(self) -> Iterator[Row]:
        paths = [_lower(str(name)) for name in self._reading.columns if "." in str(name)]
        read = None
        lower_names: Iterable[str] = ()
        try:
            for entry in self._entries():
                if entry.keys() != lower_names:
                    entry = {_lower(name): value for name, value in entry.items()}
                    lower_names = set(entry)
                for path in paths:
                    _copy_to_top(entry, path)
                try:
                    read = read or self._reader(entry)
                    yield from read(entry)
                except BadLine as bad:
                    self._reading.skip(bad)
        except BadLine as bad:
            raise BadLine(f"{self._row_of_frame}{bad}") from None
        yield from self._last_rows

    def _entries(self) -> Iterator[Entry]:
        """Return the objects, or their rows if they are whole data frames."""
        objects = iter(self._objects)
        if (first := next(objects, None)) is None:
            return objects
        is_frame = not keys.is_bench_result(first) and _frame_rows(first, self._reading) is not None
        objects = chain([first], objects)
        return self._rows_of_frames(objects) if is_frame else objects

    def _rows_of_frames(self, frames: Iterator[Entry]) -> Iterator[Entry]:
        for frame in frames:
            for number, entry in enumerate(_frame_rows(frame, self._reading) or [frame], 1):
                self._row_of_frame = f"row {number}: "
                yield entry
            self._row_of_frame = ""

    def _reader(self, first: Entry) -> _Reader:
        reading, form = self._reading, recognise(list(first), self._reading)
        if form and (any(reading.columns) or form is not MOONCAKE):
            return _reader_of_fields(first, form, reading)
        if keys.is_bench_result(first):
            from sim.workload.results import bench_rows

            return lambda entry: bench_rows(entry, reading)
        if "metadata" in first and "metrics" in first:
            from sim.workload.results import AiperfExport

            return AiperfExport(reading).rows
        if field := keys.conversation_field(first):
            from sim.workload.chats import ShareGpt

            chats = ShareGpt(field, reading)
            self._last_rows = chats.due()
            return chats.rows
        if form or first.keys() & {"input_length", *keys.AIPERF} or keys.is_inputs_file(first):
            return _reader_of_mooncake_or_aiperf(first, reading)
        raise BadTrace(
            f"an object with the keys {excerpt(', '.join(first))} starts no trace that kvsan "
            "knows; name its keys with workload.columns.time, workload.columns.prompt and "
            "workload.columns.output, nested ones as in usage.prompt_tokens"
        )


def _reader_of_mooncake_or_aiperf(first: Entry, reading: Reading) -> _Reader:
    """AIPerf's keys may turn up in any row. The rows without them take the faster reader."""
    is_mooncake = keys.AIPERF.isdisjoint(first) and any(n.startswith("timestamp") for n in first)

    @cache
    def aiperf() -> _Reader:
        from sim.workload.aiperf import AiperfInput

        return AiperfInput(reading, has_times=is_mooncake or None).rows

    if not is_mooncake:
        return aiperf()
    mooncake = _reader_of_fields(first, MOONCAKE, reading)
    return lambda entry: mooncake(entry) if keys.AIPERF.isdisjoint(entry) else aiperf()(entry)


def _reader_of_fields(first: Entry, form: Format, reading: Reading) -> _Reader:
    names = list(first)
    fields = Fields(names, form, reading, "key")
    fields.find_date(list(first.values()))
    # The first object may lack an optional key that later ones have.
    by_role = {role: _lower(name) for role, name in zip(ROLES, form.names, strict=True) if name}
    by_role |= {role: names[place] for role, place in fields.places.items()}
    wanted: list[Any] = [by_role.get(role) for role in ARGUMENTS]
    return lambda entry: [fields.row(*map(entry.get, wanted))]


def _frame_rows(frame: Entry, reading: Reading) -> Iterator[Entry] | None:
    """Return the rows of a data frame as pandas writes it, or None if the object is no frame."""
    values, data = list(frame.values()), frame.get("data")
    if isinstance(data, list) and isinstance(names := frame.get("columns"), list):
        if not all(isinstance(row, list) and len(row) == len(names) for row in data):
            raise BadTrace(f"data: expected rows of {len(names)} values, one for each column")
        return (dict(zip(map(str, names), row, strict=True)) for row in data)
    if isinstance(data, list) and "schema" in frame and all(type(row) is dict for row in data):
        return iter(data)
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


def _copy_to_top(entry: Entry, path: str) -> None:
    """Give the value at a path such as `usage.prompt_tokens` a key of that name, if it is there."""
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
