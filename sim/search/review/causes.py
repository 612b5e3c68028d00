"""One wrong line may show in several ways. Tell which new faults share a cause in the diff."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from sim.engines.real.checkouts import edited
from sim.search.review.diff import Diff, Hunk, taken_back
from sim.search.review.exploring import Outcome
from sim.search.review.sides import CHANGE, Sides
from sim.search.review.sorting import Fault
from sim.search.space import Document

MOST_PIECES = 4
"""Each piece of a diff that is taken back needs a process of its own."""

Piece = tuple[Hunk, ...]


def pieces_of(diff: Diff, faults: Sequence[Fault]) -> list[Piece] | None:
    """Split what the faults reach into a few pieces. Return None if the change is too wide."""
    if len(diff.other_files) > MOST_PIECES:
        return None
    reached = [hunk for hunk in diff.hunks if any(hunk.is_reached(one.reached) for one in faults)]
    if len(reached) <= MOST_PIECES:
        return [(hunk,) for hunk in reached]
    files = {hunk.file for hunk in reached}
    by_file = groupby((hunk for hunk in diff.hunks if hunk.file in files), attrgetter("file"))
    return [tuple(hunks) for _, hunks in by_file] if len(files) <= MOST_PIECES else None


def cured_without(job: tuple[Sides, Piece, list[Document]]) -> list[bool]:
    """Take a piece of the change back, and tell for each case whether it then runs clean."""
    sides, piece, cases = job
    folders = [side.folder for side in sides]
    with edited(folders[CHANGE], taken_back(piece, folders)) as checkout:
        side = replace(sides[CHANGE], checkout=checkout)
        try:
            if not (first := Outcome.of(side.attempt(cases[0]))).ran and first.unseen:
                return [False] * len(cases)  # The rest of the change needs this piece.
            return [first.is_clean, *(Outcome.of(side.attempt(one)).is_clean for one in cases[1:])]
        finally:
            side.close()


def merged(faults: Sequence[Fault], causes: Mapping[Fault, frozenset[Hashable]]) -> list[Fault]:
    """Join the faults whose causes overlap, or are both unknown. The smallest case leads."""
    leaders: list[Fault] = []
    for fault in sorted(faults, key=lambda one: (not one.is_shrunk, len(one.case["requests"]))):
        own = causes[fault]
        if leader := next(
            (one for one in leaders if causes[one] & own or causes[one] == own), None
        ):
            leader.other_symptoms.append(fault)
            leader.cases += fault.cases
            leader.first_seconds = min(leader.first_seconds, fault.first_seconds)
        else:
            leaders.append(fault)
    return leaders
