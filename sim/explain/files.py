"""These topics have the keys of scenarios, recordings, files of events and results."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from sim.caches.codecs import Codec
from sim.caches.groups import Group, Kind
from sim.config.document import MAX_BYTES, MAX_DEPTH
from sim.config.load import MAX_VARIANTS
from sim.config.rules import keys_of
from sim.config.schema import Scenario
from sim.engines.recording.schema import RecordedStep
from sim.explain.designs import design
from sim.explain.entries import Entry, of_definition, of_module
from sim.explain.keys import Format
from sim.result import Result
from sim.textfile import MAX_LINE_CHARS
from sim.trace import declarations, events
from sim.trace.events import NAMES


@dataclass
class _ScenarioFile:
    """A scenario is a TOML file, or JSON with the same keys. An unknown key is an error.

    The same file and seed give the same result, and no scenario can cause code to be imported.
    `--fixed` applies first, then `--variant`, and then each `--set KEY=VALUE`. Such a value is
    TOML, or null, or else a plain string, and lists are indexed from 0.
    """

    version: int = 1
    """This is the version of the file's format."""
    fix: dict[str, Any] | None = None
    """`--fixed` lays these keys over the file, and `fix.expect` is then the expected outcome."""
    variants: dict[str, Any] | None = None
    """`--variant NAME` lays `[variants.NAME]` over the file, and `--compare` gives it a column."""


@dataclass
class _GroupKeys:
    kind: Kind
    """It decides which positions a row needs: `kvsan explain kinds` has the rules."""


@dataclass
class _AccessKeys:
    slots: list[int] | None = None
    """Attention may give these in place of `blocks`. Block `b` begins at slot `b * block_size`.

    A write has one for each position of the row, and skips those of -1 unless the row has
    `parents`. A read has one for each position from `base` on, and no others.
    """
    drafts: int = 0
    """So many of the row's last positions are drafts. The step then needs an `accept` line."""
    parents: list[int] | None = None
    """The drafts form a tree, whose nodes take the row's last slots in this order.

    Each has an earlier node as its parent, or with -1 the last true token.
    """


_COMMON = "Sourced.source", "Event.step", "Event.pool"
_EVENTS = Format(
    written_as={
        "StartLine.pools": list[events.Pool],
        "CodecsLine.layers": list[Codec],
        "Access.codecs": int,
        "DecodeRun.codecs": list[int],
        "Input.identity": dict,
        **{f"{one}.request": str for one in ("RequestEvent", "Access", "Copy", "Content")},
        "DecodeRun.request": str,
    },
    filled_in={
        *("Event.step", "Event.pool", "Work.stream", "Pool.name", "Group.kernel_block_size"),
        *("Group.dtype", "TableEdit.group", "TableEdit.column", "Copy.source_pool", "Load.group"),
        *("Access.group", "Access.rejected_from", "Access.base", "Access.blocks", "Access.codecs"),
        *("Read.length", "Read.tile", "Input.position", "Input.identity", "DecodeRun.codecs"),
        "TableEdit.blocks",
    },
    further={Group: _GroupKeys, events.Write: _AccessKeys, events.Read: _AccessKeys},
)
_DECLARATIONS = {
    "start": declarations.StartLine,
    "end": declarations.EndLine,
    "request": declarations.RequestLine,
    "accept": declarations.AcceptLine,
    "codecs": declarations.CodecsLine,
}


def scenario() -> Entry:
    internal = {field.name for field in fields(Scenario)} - set(keys_of(Scenario))
    form = Format(
        hidden={f"Scenario.{name}" for name in internal}, further={Scenario: _ScenarioFile}
    )
    keys = [design(key) if key.name == "design" else key for key in form.keys("", Scenario)]
    limits = f"{MAX_BYTES >> 20} MiB, {MAX_DEPTH} levels of nesting and {MAX_VARIANTS} variants"
    return Entry("scenario", of_definition(_ScenarioFile), {"limits": limits}, tuple(keys))


def recording() -> Entry:
    steps = Format(written_as={"RecordedStep.requests": list[dict[str, Any]]})
    parts = (
        steps.table("recording.steps", RecordedStep),
        Entry("recording.defaults", of_module("sim.engines.recording.gaps")),
    )
    return Entry("recording", of_module("sim.engines.recording"), parts=parts)


def event_lines() -> Entry:
    limits = (
        f"{declarations.MAX_BLOCKS:,} blocks in a pool, {declarations.MAX_POSITION:,} positions in "
        f"a request, {declarations.MAX_LAYERS:,} layers in a group, {MAX_LINE_CHARS:,} characters "
        "in a line"
    )
    facts = {"version": str(declarations.FORMAT_VERSION), "limits": limits}
    return Entry("events", of_module("sim.trace.reader"), facts, tuple(_lines()))


def _lines() -> Iterator[Entry]:
    others = ", ".join(_DECLARATIONS)
    about = f"Any line may have `step`. All but {others} may have `pool` and `source` too."
    yield _EVENTS.table("events.common", events.Event, about)
    without_common = replace(_EVENTS, hidden=_COMMON)
    for name, record in (_DECLARATIONS | {name: kind for kind, name in NAMES.items()}).items():
        yield without_common.table(f"events.{name}", record)


def result() -> Entry:
    about = (
        "`run --json` and `audit --json` print these keys, with `version` and `as_expected`.\n"
        "For bad input the object has only `version` and `error`, and where nothing could be "
        "looked at also `status` and `unchecked`. After a failed write, `error` stands beside the "
        "usual keys. Later releases may add keys, and reword messages."
    )
    return Format(is_input=False).table("result", Result, about)
