"""Write events as JSON Lines, in the form that reader.py reads."""

import json
from collections.abc import Iterable
from dataclasses import fields
from typing import TextIO

from msgspec import structs, to_builtins

from sim.caches.codecs import Codecs
from sim.caches.groups import Group
from sim.trace.declarations import FORMAT_VERSION, Line
from sim.trace.events import NAMES, Access, Content, DecodeRun, Event, Input, Load, Start, Work
from sim.trace.request import Identity, Request


class EventWriter:
    """It leaves out the keys that have their usual value, and spells out each request only once."""

    def __init__(self, start: Start, file: TextIO) -> None:
        self._file, self._own_pool = file, start.pool
        self._streams = {pool.name: pool.stream for pool in start.pools}
        self._requests: set[str] = set()
        self._codecs: dict[Codecs, int] = {}
        pools = [
            structs.asdict(one) | {"groups": [*map(_group, one.groups)]} for one in start.pools
        ]
        self._print({"event": "start", "version": FORMAT_VERSION, "pools": pools})

    def write(self, events: Iterable[Event]) -> None:
        for event in events:
            self._print(self._line(event))

    def finish(self, complete: bool) -> None:
        self._print({"event": "end"} if complete else {"event": "end", "stopped": True})

    def _line(self, event: Event) -> Line:
        line, defaults = structs.asdict(event), event.__struct_defaults__
        for name, default in zip(reversed(event.__struct_fields__), defaults[::-1], strict=False):
            if line[name] == default and name != "tile":
                del line[name]
        if isinstance(event, Work) and event.stream == self._streams[event.pool]:
            del line["stream"]
        if event.pool == self._own_pool:
            del line["pool"]
        if request := line.get("request"):
            line["request"] = self._name(request)
        if isinstance(event, Access):
            line["codecs"] = self._number(event.codecs)
        elif isinstance(event, DecodeRun):
            line["codecs"] = [*map(self._number, event.codecs)]
        elif isinstance(event, Load):
            line["contents"] = [*map(self._content, event.contents)]
        elif isinstance(event, Input):
            line["identity"] = _given(_identity(event.identity))
            if event.identity == event.request.identity:
                del line["identity"]
        return {"event": NAMES[type(event)], **line}

    def _content(self, content: Content) -> Line:
        entry: Line = {"slot": content.slot, "count": content.count}
        if content.request:
            entry |= {"request": self._name(content.request), "position": content.position}
        return entry | _given({"position": content.position, "rejected": content.rejected})

    def _name(self, request: Request) -> str:
        if request.id not in self._requests:
            self._requests.add(request.id)
            self._print(_request(request))
        return request.id

    def _number(self, codecs: Codecs) -> int:
        if codecs not in self._codecs:
            self._codecs[codecs] = len(self._codecs)
            self._print({"event": "codecs", "id": self._codecs[codecs], "layers": codecs})
        return self._codecs[codecs]

    def _print(self, line: Line) -> None:
        print(json.dumps(to_builtins(line), separators=(",", ":")), file=self._file)


def _group(group: Group) -> Line:
    defaults = {field.name: field.default for field in fields(group)}
    given = {name: value for name, value in vars(group).items() if value != defaults[name]}
    return {"kind": group.kind, **given}


def _request(request: Request) -> Line:
    tokens, prompt = request.tokens, request.prompt_length
    endless = max(prompt, tokens.starts[-2])
    optional = {
        "output": tokens.runs(prompt, endless),
        **_identity(request.identity),
        "dummy": request.is_dummy,
        "finite": request.is_dummy and request.finite,
    }
    return {
        "event": "request",
        "id": request.id,
        "prompt": tokens.runs(0, prompt),
        "out_base": tokens.runs(endless, endless + 1)[0][0],
        **_given(optional),
    }


def _identity(identity: Identity) -> Line:
    media = [{"start": at, "count": count, "id": f"{id:x}"} for at, count, id in identity.media]
    return identity._asdict() | {"media": media}


def _given(optional: Line) -> Line:
    return {key: value for key, value in optional.items() if value or value == ""}
