"""The invariant of an input: the model is given what the request has at that position."""

from sim.findings import Finding, FindingKind
from sim.sanitizer.fault import Fault
from sim.trace.events import UNKNOWN_TOKEN, Input


def check_input(event: Input) -> Fault | None:
    return Fault(FindingKind.WRONG_INPUT, event, event.start) if _differences(event) else None


def tell_input(event: Input) -> Finding:
    name, differences = event.request.id, ", and ".join(_differences(event))
    return Finding(
        kind=FindingKind.WRONG_INPUT,
        step=event.step,
        request=name,
        position=event.start,
        message=f"for {name}'s position {event.start}, the model is given {differences}",
    )


def _differences(event: Input) -> list[str]:
    """A salt changes no byte, so it is not compared."""
    start, given, due = event.start, event.identity, event.request.identity
    ((token, _),) = event.request.tokens.runs(start, start + 1)
    parts = (
        ("position", event.position, start),
        ("token", event.token, token),
        ("adapter", given.adapter, due.adapter),
        ("weights version", given.weights, due.weights),
        ("media item", given.media_at(start), due.media_at(start)),
    )
    return [
        f"{_named(part, found)} instead of {_named(part, right)}"
        for part, found, right in parts
        if found != right
    ]


def _named(part: str, value: int | str | None) -> str:
    if (part, value) == ("token", UNKNOWN_TOKEN):
        return "an unknown token"
    return f"no {part}" if value is None else f"{part} {value}"
