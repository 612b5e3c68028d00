"""A folder carries the cases that reached something of their own from one review to the next."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from sim.atomic import atomic_text, make_folder, require_folder
from sim.config.load import load, parse
from sim.config.rules import BadValue
from sim.config.write import as_document
from sim.errors import InputError
from sim.search.choices import ChoiceSequence
from sim.search.review.exploring import Pair
from sim.search.review.sides import CHANGE
from sim.search.space import Document
from sim.textfile import text_chunks

FORMAT_VERSION = 1
MOST_CASES = 400


class Kept(msgspec.Struct):
    """This is one line of the file."""

    version: int
    scenario: dict[str, Any]
    choices: ChoiceSequence = {}
    """The generator made the case from these, and the search varies them."""
    files: list[str] = []
    """It was the first case to reach a line in each of these."""
    has_failed: bool = False


class Corpus:
    """The file is kvsan's. Scenario files in the folder are the user's, and are only read."""

    def __init__(self, folder: Path | None, engine: str) -> None:
        self._path = folder and folder / f"{engine}.jsonl"
        self._old, self._own, self._new = list[Kept](), list[Kept](), list[Kept]()
        self._seen: defaultdict[str, set[int]] = defaultdict(set)
        if folder and self._path:
            require_folder(folder)
            self._old = _read(self._path) if self._path.exists() else []
            self._own = [*map(_of_scenario, sorted(folder.glob("*.toml")))]

    def to_replay(self, changed_files: Iterable[str]) -> list[tuple[Document, ChoiceSequence]]:
        """Cases that once failed come first, and then those that know their way to these files."""
        files = set(changed_files)
        old = sorted(self._old, key=lambda one: (not one.has_failed, files.isdisjoint(one.files)))
        return [(one.scenario, one.choices) for one in (*self._own, *old)]

    def offer(self, pair: Pair) -> None:
        blocks = pair.blocks[CHANGE]
        if self._path and (files := [one for one in blocks if not blocks[one] <= self._seen[one]]):
            for file in files:
                self._seen[file] |= blocks[file]
            self._new.append(Kept(FORMAT_VERSION, pair.case, pair.choices, sorted(files)))

    def save(self, failing: Iterable[Document]) -> None:
        """When the file is full, the oldest cases that never failed make room."""
        if not self._path:
            return
        failed = [Kept(FORMAT_VERSION, case, has_failed=True) for case in failing]
        ordered = sorted([*failed, *self._new, *self._old], key=lambda one: not one.has_failed)
        own, lines = {_spelled(one) for one in self._own}, dict[bytes, bytes]()
        for one in ordered:
            if (spelled := _spelled(one)) not in own:
                lines.setdefault(spelled, msgspec.json.encode(one))
        make_folder(self._path.parent)
        with atomic_text(self._path) as file:
            file.writelines(f"{line.decode()}\n" for line in [*lines.values()][:MOST_CASES])


def _spelled(one: Kept) -> bytes:
    return msgspec.json.encode(one.scenario, order="sorted")


def _read(path: Path) -> list[Kept]:
    found = []
    for number, line in enumerate("".join(text_chunks(path, str(path))).splitlines(), 1):
        if not line.strip():
            continue
        try:
            found.append(one := msgspec.json.decode(line, type=Kept))
            if one.version != FORMAT_VERSION:
                raise BadValue(f"this kvsan reads version {FORMAT_VERSION}", "version")
            if not parse(one.scenario).requests:
                raise BadValue("a case lists at least one", "requests")
        except (msgspec.MsgspecError, BadValue) as error:
            cause = f"{error.key}: {error.cause}" if isinstance(error, BadValue) else error
            raise InputError(f"{path}: line {number}: {cause}; take that line out") from None
    return found


def _of_scenario(path: Path) -> Kept:
    if not (scenario := load(path)).requests:
        raise InputError(f"{path}: a scenario in a corpus must list its requests; shrink it first")
    left_out = "expect", "design", "name", "description", "source"
    case = {key: value for key, value in as_document(scenario).items() if key not in left_out}
    return Kept(FORMAT_VERSION, case)
