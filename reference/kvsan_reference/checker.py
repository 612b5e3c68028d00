"""The slot-by-slot checker: the sanitizer's invariants, with nothing clever about them.

It takes steps as a recording spells them, with whole tables and every row, and at every read it
looks at every slot. Pure Python, and far too slow for a trace.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import lcm
from typing import Any, NamedTuple

_FLOATS = {"bf16", "fp16", "fp32", "fp8", "fp8_e5m2", "fp8_e4m3fnuz", "nvfp4"}
POISONED_BY = {
    "bf16": _FLOATS - {"bf16", "fp16", "fp32"},
    "fp16": _FLOATS - {"bf16", "fp16", "fp32"},
    "fp32": _FLOATS - {"fp32"},
    "fp8": {"fp16", "fp8_e5m2", "fp8_e4m3fnuz"},
    "fp8_e5m2": {"fp8_e4m3fnuz"},
    "fp8_e4m3fnuz": _FLOATS - {"fp8_e4m3fnuz"},
    "int8": _FLOATS - {"fp8_e4m3fnuz"},
    "nvfp4": _FLOATS - {"nvfp4"},
}
"""For each format written, the readers that have been seen to decode its bytes as NaN or Inf."""

Json = Mapping[str, Any]


class Violation(NamedTuple):
    kind: str
    request: str
    group: int
    position: int


class _Cell(NamedTuple):
    group: int
    request: str
    position: int
    content: tuple[object, ...]
    step: int


class _Row(NamedTuple):
    request: str
    start: int
    stop: int
    rejected_from: int
    drafts: int
    admitted: bool


class SlotChecker:
    """`groups` have kind, block_size, kernel_block_size and dtype, and as their kind needs window,
    chunk, compress_ratio or aligned.

    `tokens` lists each request's prompt and enough output. A row gives `accepted`.
    """

    def __init__(
        self,
        groups: Sequence[Json],
        tokens: Mapping[str, Sequence[int]],
        *,
        loads: str = "page",
        tile: int = 0,
        async_scheduling: bool = False,
    ) -> None:
        self._groups = groups
        self._tokens = tokens
        self._loads = loads
        self._tile = tile
        self._async = async_scheduling
        self._cells = lcm(*(group["block_size"] for group in groups if group["kind"] != "mamba"))
        self._memory: dict[tuple[int, int], _Cell] = {}
        self._holders: dict[int, list[tuple[str, int, int]]] = {}
        self._now = 0
        self._tables: Json = {}
        self._admitted: dict[str, tuple[int, int]] = {}
        self._committed: dict[str, int] = {}
        self._state_column: dict[tuple[str, int], int] = {}
        self._rejected: dict[tuple[str, int], int] = {}

    def check(self, step: Json) -> list[Violation]:
        """Apply one step. Each read or write yields its lowest faulty position."""
        self._now, self._tables = step["step"], step["tables"]
        rows = [self._row(step["step"], row) for row in step["scheduled"]]
        found = list(self._update_holders(rows, {*step["preempted"], *step["aborted"]}))
        for block in step["zero"]:
            for cell in range(self._cells):
                self._memory.pop((block, cell), None)
        for source, destination in step["copies"]:
            for cell in range(self._cells):
                if held := self._memory.get((source, cell)):
                    self._memory[destination, cell] = held
                else:
                    self._memory.pop((destination, cell), None)
        for index, group in enumerate(self._groups):
            if group["kind"] == "mamba":
                passes = self._read_state, self._write_states
            elif group["kind"] == "ring":
                passes = self._read_ring, self._write
            else:
                passes = self._write, self._read
            for access in passes:
                for row in rows:
                    found += list(access(index, row))[:1]
        return found + list(self._held_yet_free(step))

    def _held_yet_free(self, step: Json) -> Iterator[Violation]:
        for block in step.get("free_queue", ()):
            for name, index, column in self._holders.get(block, ()):
                if name not in step["finished"]:
                    position = column * self._groups[index]["block_size"]
                    yield Violation("pool-accounting", name, index, position)

    def _row(self, step: int, row: Json) -> _Row:
        name, rejected = row["id"], row["drafts"] - row["accepted"]
        start = row["computed"]
        if self._async and not row["admitted"]:
            start = max(0, start - self._rejected.get((name, step - 1), 0))
        self._rejected[name, step] = rejected
        if row["admitted"]:
            self._admitted[name] = step, start
        stop = start + row["tokens"]
        return _Row(name, start, stop, stop - rejected, row["drafts"], row["admitted"])

    def _update_holders(self, rows: list[_Row], gone: set[str]) -> Iterator[Violation]:
        entries = {
            (name, index, column): block
            for name, tables in self._tables.items()
            for index, table in enumerate(tables)
            for column, block in enumerate(table)
            if block
        }
        for block, holders in self._holders.items():
            holders[:] = [at for at in holders if entries.get(at) == block and at[0] not in gone]
        starts = self._committed | {row.request: row.start for row in rows}
        self._committed |= {row.request: row.rejected_from for row in rows}

        def is_hit(name: str, index: int, column: int) -> bool:
            group = self._groups[index]
            end: int = (column + 1) * group["block_size"]
            return bool(group["kind"] != "ring" and end <= starts[name])

        # A hit may be on a block that is new in the same step.
        new = [at for at, block in entries.items() if at not in self._holders.get(block, [])]
        for at in sorted(new, key=lambda at: is_hit(*at)):
            name, index, column = at
            holders = self._holders.setdefault(entries[at], [])
            if holders and not is_hit(*at):
                position = column * self._groups[index]["block_size"]
                yield Violation("pool-accounting", name, index, position)
            holders.append(at)

    def _content(self, row: _Row, position: int) -> tuple[object, ...]:
        prefix = tuple(self._tokens[row.request][: position + 1])
        return prefix if position < row.rejected_from else ("rejected", row.request, position)

    def _locate(self, index: int, row: _Row, position: int) -> tuple[int | None, range]:
        """The block of a position, None past the table, and its cells in the page."""
        size = self._groups[index]["block_size"]
        column = 0 if self._groups[index]["kind"] == "ring" else position // size
        slot = position % size
        cells = range(slot * self._cells // size, (slot + 1) * self._cells // size)
        return self._entry(index, row, column), cells

    def _load(self, index: int, row: _Row, position: int) -> list[_Cell | None]:
        block, cells = self._locate(index, row, position)
        return [self._memory.get((block, cell)) if block else None for cell in cells]

    def _holds(self, index: int, row: _Row, position: int) -> bool:
        due = self._content(row, position)
        loaded = self._load(index, row, position)
        return all(cell and cell.group == index and cell.content == due for cell in loaded)

    def _write(self, index: int, row: _Row) -> Iterator[Violation]:
        positions = range(row.start, row.stop)
        if self._groups[index]["kind"] == "ring":
            positions = positions[-self._groups[index]["block_size"] :]
        for position in positions:
            block, cells = self._locate(index, row, position)
            yield from self._store(index, row, position, block, cells)

    def _store(
        self, index: int, row: _Row, position: int, block: int | None, cells: range
    ) -> Iterator[Violation]:
        if not block or self._holders[block][0][:2] != (row.request, index):
            yield Violation("wild-write", row.request, index, position)
        if block is not None:
            written = _Cell(index, row.request, position, self._content(row, position), self._now)
            self._memory.update({(block, cell): written for cell in cells})

    def _entry(self, index: int, row: _Row, column: int) -> int | None:
        table = self._tables[row.request][index]
        return table[column] if column < len(table) else None

    def _read_state(self, index: int, row: _Row) -> Iterator[Violation]:
        """A state stands for the last position that it has absorbed."""
        if row.start:
            column = (row.start - 1) // self._groups[index]["block_size"]
            column = column if row.admitted else self._state_column[row.request, index]
            block, due = self._entry(index, row, column), self._content(row, row.start - 1)
            page = [
                self._memory.get((block, cell)) if block else None for cell in range(self._cells)
            ]
            if not all(cell and cell.group == index and cell.content == due for cell in page):
                yield Violation("wrong-read", row.request, index, row.start - 1)

    def _write_states(self, index: int, row: _Row) -> Iterator[Violation]:
        size, page = self._groups[index]["block_size"], range(self._cells)
        lengths = range(row.stop - row.drafts, row.stop + 1)
        targets = [((row.stop - 1) // size + j, length) for j, length in enumerate(lengths)]
        self._state_column[row.request, index] = targets[lengths.index(row.rejected_from)][0]
        if self._groups[index]["aligned"]:
            accepted = range(lengths.start, row.rejected_from + 1)
            targets += [(length // size - 1, length) for length in accepted if length % size == 0]
        for column, length in targets:
            yield from self._store(index, row, length - 1, self._entry(index, row, column), page)

    def _read(self, index: int, row: _Row) -> Iterator[Violation]:
        group = self._groups[index]
        needed = [position for position in range(row.stop) if _attended(group, row, position)]
        for position in needed:
            if not self._holds(index, row, position):
                yield Violation("wrong-read", row.request, index, position)
        if self._loads == "exact":
            return
        size = self._tile if self._loads == "tile" else group["kernel_block_size"]
        pages = {position // size for position in needed}
        for position in sorted({page * size + slot for page in pages for slot in range(size)}):
            block, cells = self._locate(index, row, position)
            for cell in (self._memory.get((block, at)) for at in cells if block is not None):
                if cell and group["dtype"] in POISONED_BY[self._groups[cell.group]["dtype"]]:
                    yield Violation("stale-page", row.request, index, position)

    def _read_ring(self, index: int, row: _Row) -> Iterator[Violation]:
        ratio = self._groups[index]["compress_ratio"]
        for last in range(row.start, row.stop):
            if (last + 1) % ratio:
                continue
            for position in range(last + 1 - ratio, row.start):
                if not self._holds(index, row, position):
                    cell = self._load(index, row, position)[0]
                    own = cell and (cell.group, cell.request) == (index, row.request)
                    since, hit = self._admitted[row.request]
                    lapped = cell and own and cell.step >= since and cell.position > position >= hit
                    kind = "ring-overwrite" if lapped else "wrong-read"
                    yield Violation(kind, row.request, index, position)


def _attended(group: Json, row: _Row, position: int) -> bool:
    """Does any query of the row attend to this position? If any does, the nearest does."""
    query = max(row.start, position)
    if group["kind"] == "sliding":
        return bool(query - position < group["window"])
    if group["kind"] == "chunked_local":
        return bool(query // group["chunk"] == position // group["chunk"])
    return True
