"""Read a file of events. docs/events.md is the format."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import ValidationError, convert

from sim.errors import InputError, excerpt
from sim.textfile import numbered_lines, require_rereadable
from sim.trace.declarations import (
    AcceptLine,
    CodecsLine,
    RequestLine,
    TokenList,
    pool_from,
    require,
)
from sim.trace.events import SCHEDULER, DecodeRun, EndStep, Event, Pool, Read, Start, Write
from sim.trace.lines import EventParser, Line
from sim.trace.writer import FORMAT_VERSION


def is_event_file(path: Path) -> bool:
    """Say whether a file's first line is an event, and so not the head of a recording."""
    try:
        with closing(numbered_lines(path, str(path))) as lines:
            first = json.loads(next(lines, (0, ""))[1])
    except (InputError, ValueError, RecursionError):
        return False
    return isinstance(first, dict) and "event" in first


class EventFile:
    """It reads the file twice. The first pass finds what an engine learns only after a row ran."""

    too_long = empty = 0

    def __init__(self, path: Path) -> None:
        require_rereadable(str(path))
        self.path = path
        self._accepts: dict[tuple[str, int], AcceptLine] = {}
        self._sampled: dict[str, TokenList] = defaultdict(list)
        self.names: set[str] = set()
        """It has the name of each kind of line in the file."""
        self.total = 0
        self.stopped_early = False
        self.has_reads = False
        """It is known once the steps have run out."""
        self.start = self._survey()

    def steps(self) -> Iterator[list[Event]]:
        """Yield the events that follow `start`, a step at a time."""
        parser, told = EventParser(self.start.pools, self._accepts), list[Event]()
        for number, name, line in self._lines():
            with self._at(number):
                events = self._events(parser, name, line)
            if "end_step" not in self.names and told and events and events[0].step != told[-1].step:
                yield self._ended(told)
                told = []
            told += events
            self.has_reads |= any(isinstance(event, Read | DecodeRun) for event in events)
            if name == "end_step":
                yield told
                told = []
        if told:
            yield self._ended(told)

    def _events(self, parser: EventParser, name: str, line: Line) -> list[Event]:
        if name in ("request", "codecs"):
            del line["step"]
        if name == "request":
            given = convert(line, RequestLine)
            require(given.id not in parser.requests, f"id: {excerpt(given.id)} names two requests")
            parser.requests[given.id] = given.request(len(parser.requests), self._sampled[given.id])
        elif name == "codecs":
            codecs = convert(line, CodecsLine)
            parser.codecs[codecs.id] = codecs.layers
        elif name == "accept":
            known = line["request"] in parser.requests
            require(
                known, f"request: no earlier request line has the id {excerpt(line['request'])}"
            )
        elif name not in ("start", "end"):
            return list(parser.parse(name, line))
        return []

    def _ended(self, told: list[Event]) -> list[Event]:
        """Close a step for which the file has no `end_step`."""
        writes = [one for one in told if isinstance(one, Write) and not one.request.is_dummy]
        writes = [one for one in writes if one.group == writes[0].group]
        rows, tokens = len({one.request for one in writes}), sum(w.stop - w.start for w in writes)
        return [*told, EndStep(told[-1].step, self.start.pool, 0, rows, tokens)]

    def _survey(self) -> Start:
        pools, streams, number = list[Pool](), set[object](), 0
        for number, name, line in self._lines():
            with self._at(number):
                require("end" not in self.names, "there is more after the end")
                require((name == "start") != bool(pools), "the first line, and no other, is start")
                self.names.add(name)
                if name == "start":
                    version = line.get("version")
                    known = f"this kvsan reads version {FORMAT_VERSION}, not {excerpt(version)}"
                    require(version == FORMAT_VERSION, f"version: {known}")
                    pools = [*map(pool_from, convert(line.get("pools", []), list))]
                    require(pools, "pools: give at least one")
                    require(len({p.name for p in pools}) == len(pools), "pools: two have one name")
                elif name == "accept":
                    accept = convert(line, AcceptLine)
                    self._accepts[accept.request, accept.step] = accept
                    self._sampled[accept.request] += accept.tokens
                streams.add(str(line.get("stream", pools[0].stream)))
                self.total += name == "request" and not line.get("dummy")
                self.stopped_early = bool(line.get("stopped"))
        if "end" not in self.names:
            cause = 'the file is cut off; it has no last line {"event": "end"}'
            raise InputError(f"{self.path}: after line {number}: {cause}")
        concurrent = len(pools) > 1 or len(streams - {SCHEDULER}) > 1
        return Start(0, pools[0].name, tuple(pools), concurrent)

    def _lines(self) -> Iterator[tuple[int, str, Line]]:
        """A line without a step has that of the line before it."""
        step = 0
        for number, text in numbered_lines(self.path, str(self.path)):
            with self._at(number):
                line = convert(json.loads(text), Line)
                require("event" in line, "event: this key is required")
                step = convert(line.setdefault("step", step), int)
                name = convert(line.pop("event"), str)
            yield number, name, line

    @contextmanager
    def _at(self, number: int) -> Iterator[None]:
        try:
            yield
        except json.JSONDecodeError as error:
            cause = f"not valid JSON: {error.msg} at column {error.colno}"
            raise InputError(f"{self.path}: line {number}: {cause}") from None
        except (ValueError, ValidationError, RecursionError) as error:
            raise InputError(f"{self.path}: line {number}: {error}") from None
