"""Keep a sweep's finished cells in a file, a line for each, so that a crash loses none."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from sim.errors import InputError

FORMAT_VERSION = 1
_HEAD = {"kvsan_sweep_journal": FORMAT_VERSION}


class Journal:
    """A cell is known by a digest of all that its result depends on, so no stale one is used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.cells: dict[str, dict[str, Any]] = {}
        try:
            lines = path.read_bytes().splitlines() if path.exists() else []
        except OSError as error:
            raise InputError(f"{path}: cannot read the journal: {error.strerror}") from None
        if lines and _entry(lines[0]) != _HEAD:
            raise InputError(f"{path}: line 1: this is no journal of a sweep; name another file")
        for entry in map(_entry, lines[1:]):  # A line that a crash tore is passed over.
            if "digest" in entry and (cell := _migrated(entry.get("cell"))):
                self.cells[str(entry["digest"])] = cell
        self._append("" if lines else json.dumps(_HEAD))

    def add(self, digest: str, cell: dict[str, Any]) -> None:
        self.cells[digest] = cell
        self._append(json.dumps({"digest": digest, "cell": cell}))

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _append(self, line: str) -> None:
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(line + "\n")
        except OSError as error:
            raise InputError(
                f"{self.path}: cannot write the journal: {error.strerror}; --journal names another"
            ) from None


def _migrated(cell: object) -> dict[str, Any] | None:
    """A cell without `unchecked` is from 0.1.0. Where its verdict may be wrong, it runs again."""
    if not isinstance(cell, dict):
        return None
    if "unchecked" in cell:
        return cell
    stats = cell.get("stats") or {}
    left_out = stats.get("requests_too_long") or (cell.get("not_checked") and not cell["findings"])
    return None if left_out or not stats.get("steps") else cell | {"unchecked": []}


def _entry(line: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}
