"""A file of events is JSON Lines, perhaps gzipped, in the order in which the engine issues work.

Each line names its kind under `event`, and may have the keys under `common`. An unknown key is an
error, null is the same as leaving a key out, and blank lines and those that begin with # are
skipped. Positions count a request's tokens from 0, and a range includes `start` but not `stop`.
Block 0 is the null block, and memory begins as zeros.

The file is read twice, so it cannot be a pipe. If the engine died, drop a half-written last line,
and add the `end` line. The audit stops at its first faulty step, so a bad line after that may show
only under `--keep-going`. An access outside the pool is bad input, and no finding.

The file is `unchecked` if a group is never read in any pool, or if a row that needs earlier
positions has a `write` and no `read` in its step.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, suppress
from itertools import islice
from pathlib import Path

from msgspec import convert

from sim.caches.groups import EncoderCache
from sim.errors import InputError, excerpt, suggest
from sim.textfile import numbered_lines
from sim.trace import events
from sim.trace.declarations import (
    FORMAT_VERSION,
    AcceptLine,
    EndLine,
    Line,
    StartLine,
    TokenList,
    require,
    value_of,
    within,
)
from sim.trace.events import SCHEDULER, EndStep, Event, Pool, Start
from sim.trace.lines import LINES, EventParser
from sim.trace.unread import Unread

_EVENT_KEY = re.compile(r"""(^|[{,])\s*"event"\s*:|^\{'event':""")


def is_event_file(path: Path) -> bool:
    """Say whether a file begins with an event, even a malformed one, and so is no recording."""
    if path.is_file():  # A look into a pipe would use it up.
        with suppress(InputError), closing(numbered_lines(path, str(path))) as lines:
            return any(_EVENT_KEY.search(text) for _, text in islice(lines, 3))
    return False


class EventFile:
    """It reads the file twice. The first pass finds what an engine learns only after a row ran."""

    too_long = empty = 0

    def __init__(self, path: Path) -> None:
        self.path = path
        self._accepts: dict[tuple[str, int], AcceptLine] = {}
        self._sampled: dict[str, TokenList] = defaultdict(list)
        self.names: set[str] = set()
        """It has the name of each kind of line in the file."""
        self.total = 0
        self.stopped_early = False
        self.unread = Unread()
        """It is known once the steps have run out."""
        self.start = self._survey()
        self._pools = {pool.name: pool for pool in self.start.pools}

    def steps(self) -> Iterator[list[Event]]:
        """Yield the events that follow `start`, a step at a time."""
        parser = EventParser(self.start.pools, self._accepts, self._sampled)
        told, held = list[Event](), Counter[int]()
        for number, name, step, line in self._lines():
            if "end_step" not in self.names and told and step > told[0].step:
                yield [*told, _end_of_step(told, self.start.pools[0], held)]
                told = []
            with self._at(number):
                parsed = parser.parse(name, step, line)
            told += parsed
            for event in parsed:
                self.unread.note(event, self._pools[event.pool], number)
            if name == "end_step":
                yield told
                told = []
        if told:
            yield [*told, _end_of_step(told, self.start.pools[0], held)]

    def _survey(self) -> Start:
        pools: tuple[Pool, ...] = ()
        streams, number = set[str](), 0
        for number, name, step, line in self._lines():
            with self._at(number):
                require("end" not in self.names, "there is more after the end")
                require((name == "start") != bool(pools), "the first line, and no other, is start")
                self.names.add(name)
                if name == "start":
                    version = line.get("version")  # Another version may have other keys.
                    known = f"this kvsan reads version {FORMAT_VERSION}, not {excerpt(version)}"
                    require(version in (FORMAT_VERSION, None), f"version: {known}")
                    pools = convert(line, StartLine).declared_pools()
                elif name == "accept":
                    self._note(convert(line, AcceptLine), step)
                elif name == "end":
                    self.stopped_early = convert(line, EndLine).stopped
                streams.add(str(line.get("stream", pools[0].stream)))
                self.total += name == "request" and not line.get("dummy")
        if "end" not in self.names:
            cause = 'the file is cut off; it has no last line {"event": "end"}'
            raise InputError(f"{self.path}: after line {number}: {cause}")
        concurrent = len(pools) > 1 or len(streams - {SCHEDULER}) > 1
        return Start(0, pools[0].name, pools, concurrent)

    def _note(self, accept: AcceptLine, step: int) -> None:
        is_first = (accept.request, step) not in self._accepts
        require(is_first, f"step: the request already has an accept line in step {step}")
        self._accepts[accept.request, step] = accept
        self._sampled[accept.request] += accept.tokens

    def _lines(self) -> Iterator[tuple[int, str, int, Line]]:
        """Yield each line's number, name, step and other keys."""
        step = 0
        for number, text in numbered_lines(self.path, str(self.path)):
            with self._at(number):
                line = _decoded(text)
                name, step = value_of(line, "event", str), value_of(line, "step", int, step)
                if name not in LINES:
                    known = suggest(name, LINES)
                    raise ValueError(f"event: unknown event {excerpt(name)}; {known}")
            del line["event"]
            line.pop("step", None)
            yield number, name, step, line

    def _at(self, number: int) -> AbstractContextManager[None]:
        return within(f"{self.path}: line {number}", InputError)


def _without_nulls(line: Line) -> Line:
    """Many languages write null for a key that is left out."""
    return {key: value for key, value in line.items() if value is not None}


_DECODER = json.JSONDecoder(object_hook=_without_nulls)


def _decoded(text: str) -> Line:
    try:
        return convert(_DECODER.decode(text), Line)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise ValueError(f"not valid JSON: {cause}; a line is one whole object") from None


def _end_of_step(told: list[Event], pool: Pool, held: Counter[int]) -> EndStep:
    """Count a step that has no `end_step`. `held` counts the tables that have each block."""
    rows: dict[str, range] = {}  # A row counts once, however many lines store it.
    in_use = 0
    for event in (event for event in told if event.pool == pool.name):
        if isinstance(event, events.TableEdit):
            for block in filter(None, event.blocks):
                held[block] += 1 if isinstance(event, events.Allocate) else -1
                if held[block] <= 0:
                    del held[block]
        elif isinstance(event, events.Write) and not event.request.is_dummy:
            in_use = len(held)
            if not isinstance(pool.groups[event.group], EncoderCache):
                name = event.request.id
                row = rows.get(name, event)
                rows[name] = range(min(row.start, event.start), max(row.stop, event.stop))
    tokens = sum(map(len, rows.values()))
    return EndStep(told[0].step, pool.name, 0, len(rows), tokens, in_use)
