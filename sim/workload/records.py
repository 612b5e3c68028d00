"""Traces in JSON: the first object tells the format."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from sim.config.jsontext import Objects
from sim.errors import excerpt
from sim.textfile import BadLine
from sim.workload import aiperf
from sim.workload.chats import ShareGpt
from sim.workload.days import date_and_time, joined
from sim.workload.fields import MOONCAKE, ROLES, Fields, recognise
from sim.workload.history import MODES
from sim.workload.reading import Reading, Row, Unsettled
from sim.workload.results import AiperfExport, bench_rows, is_bench_result
from sim.workload.shapes import Entry, lift, table_rows
from sim.workload.turns import LIMIT_KEYS

_OF_A_PROMPT = ("output_length", *LIMIT_KEYS, *MODES)


class Records:
    def __init__(self, chunks: Iterator[str], reading: Reading) -> None:
        self._objects = Objects(chunks)
        self._reading = reading
        self._chats: ShareGpt | None = None
        self._spellings: tuple[str, ...] = ()
        self._is_tidy = True
        self._row_of_table = ""

    @property
    def line(self) -> int:
        return self._objects.line

    def rows(self) -> Iterator[Row]:
        try:
            yield from self._rows()
        except BadLine as bad:
            raise BadLine(f"{self._row_of_table}{bad}") from None

    def _entries(self) -> Iterator[Entry]:
        entries = self._objects.read(self._reading.skip)
        if (first := next(entries, None)) is None:
            return entries
        is_table = not is_bench_result(first) and table_rows(first, self._reading) is not None
        return self._of_tables(chain([first], entries)) if is_table else chain([first], entries)

    def _of_tables(self, tables: Iterator[Entry]) -> Iterator[Entry]:
        for table in tables:
            for number, entry in enumerate(table_rows(table, self._reading) or [table], 1):
                self._row_of_table = f"row {number}: "
                yield entry
            self._row_of_table = ""

    def _rows(self) -> Iterator[Row]:
        read = None
        mapped = (getattr(self._reading.workload.columns, role) for role in ROLES)
        paths = [_tidy(name) for name in mapped if isinstance(name, str) and "." in name]
        for entry in self._entries():
            if tuple(entry) != self._spellings:
                self._spellings = tuple(entry)
                self._is_tidy = all(name == _tidy(name) for name in entry)
            if not self._is_tidy:
                entry = {_tidy(name): value for name, value in entry.items()}
            if paths:
                for path in paths:
                    lift(entry, path)
            try:
                read = read or self._reader(entry)
                yield from read(entry)
            except BadLine as bad:
                self._reading.skip(bad)
        if self._chats:
            yield from self._chats.due()

    def _reader(self, first: Entry) -> Callable[[Entry], Iterable[Row]]:
        reading, names = self._reading, list(first)
        form = recognise(names, reading)
        is_mapped = any(getattr(reading.workload.columns, role) for role in ROLES)
        if form and (is_mapped or form is not MOONCAKE):
            return _by_name(Fields(names, form, reading, "key"), first, reading)
        if is_bench_result(first):
            return lambda entry: bench_rows(entry, reading)
        if "metadata" in first and "metrics" in first:
            return AiperfExport(reading).rows
        if field := _conversation_field(first):
            self._chats = ShareGpt(field, reading)
            return self._chats.rows
        if form or first.keys() & {"input_length", *aiperf.KEYS} or aiperf.is_inputs_file(first):
            return self._mooncake_or_aiperf(first)
        raise Unsettled(
            f"an object with the keys {excerpt(', '.join(names))} starts no trace that kvsan "
            "knows; name its keys with workload.columns.time, workload.columns.prompt and "
            "workload.columns.output, nested ones as in usage.prompt_tokens"
        )

    def _mooncake_or_aiperf(self, first: Entry) -> Callable[[Entry], Iterable[Row]]:
        """AIPerf's keys may turn up in any row. The rows without them take the short way."""
        reader, keys = aiperf.AiperfInput(self._reading), aiperf.KEYS
        if first.keys() & keys or not any(name.startswith("timestamp") for name in first):
            return reader.rows
        plain = _by_name(Fields(list(first), MOONCAKE, self._reading, "key"), first, self._reading)
        reader.has_times = True
        return lambda entry: plain(entry) if keys.isdisjoint(entry) else reader.rows(entry)


def _by_name(fields: Fields, first: Entry, reading: Reading) -> Callable[[Entry], Iterable[Row]]:
    # The first row may lack an optional key that later ones have.
    keys = [fields.names.get(role, _tidy(fields.format.names.get(role, ""))) for role in ROLES]
    names, place = list(first), fields.places.get("time")
    if place is not None and (apart := date_and_time(names, [*first.values()], place, reading)):
        date, time = (names[half] for half in apart)
        return lambda entry: [
            fields.row(joined(entry.get(date), entry.get(time)), *map(entry.get, keys[1:]))
        ]
    at, prompt, output, ids, session = keys

    def read(entry: Entry) -> list[Row]:
        get = entry.get
        return [fields.row(get(at), get(prompt), get(output), get(ids), get(session))]

    return read


def _conversation_field(entry: Entry) -> str | None:
    """`messages` is a whole conversation if it ends with an answer; otherwise it is a prompt."""
    messages = entry.get("messages")
    last = messages[-1] if isinstance(messages, list) and messages else None
    is_answered = isinstance(last, dict) and last.get("role") == "assistant"
    if is_answered and entry.keys().isdisjoint(_OF_A_PROMPT):
        return "messages"
    return next((name for name in ("conversations", "conversation") if name in entry), None)


def _tidy(name: str) -> str:
    return name.strip().lower()
