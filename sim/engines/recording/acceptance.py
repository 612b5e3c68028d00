"""This module works out from later steps how many drafts a row kept, if the row does not say."""

from collections.abc import Iterable, Iterator
from itertools import chain

from sim.engines.recording.schema import RecordedRow, RecordedStep


def accepted_in(
    row: RecordedRow, frames: Iterable[RecordedStep], overlapping: bool, remaining: int
) -> int | None:
    """Return how many of the row's drafts were accepted, or None if `frames` do not tell.

    They begin with the row's own. The request ends after `remaining` more output tokens.
    """
    later = iter(frames)
    own = delivery = next(later)
    if overlapping:
        if row.id in own.finished:
            return 0  # Its output is thrown away.
        if (following := next(later, None)) is None:
            return None
        delivery = following
        if row.id in delivery.aborted:
            return 0
    if (accepted := _told(row, delivery, remaining)) is not None:
        return accepted
    if row.id in delivery.finished:
        return None
    rows = _rows_of(row.id, chain([delivery], later) if overlapping else later)
    step, following_row = next(rows, (0, None))
    reached = row.computed + row.tokens
    if overlapping and following_row and step == delivery.step:
        # That row was scheduled before this one's output was known, so the one after it tells.
        in_flight = following_row
        step, following_row = next(rows, (0, None))
        if step > delivery.step + 1 and in_flight.drafts:
            return None
        reached = in_flight.computed + in_flight.tokens
    if following_row is None:
        return None
    return max(0, min(row.drafts, row.drafts - (reached - following_row.computed)))


def _told(row: RecordedRow, delivery: RecordedStep, remaining: int) -> int | None:
    if kept := (delivery.emitted or {}).get(row.id):
        return min(row.drafts, kept - 1)
    at_its_length = row.id in delivery.finished and 0 < remaining <= row.drafts + 1
    return remaining - 1 if at_its_length else None


def _rows_of(name: str, frames: Iterable[RecordedStep]) -> Iterator[tuple[int, RecordedRow]]:
    """Yield a request's rows with their steps, for as long as it keeps its tables."""
    for frame in frames:
        if name in frame.aborted or name in frame.preempted:
            return
        yield from ((frame.step, row) for row in frame.scheduled if row.id == name)
        if name in frame.finished:
            return
