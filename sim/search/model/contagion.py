"""This module finds where each request met its first NaN, and whether that has a known cause.

A harmed request stores NaN keys and values. They outlive it, and harm the next owner of a page
even in the same format. The sanitizer sees no values, so it names only the pages that start this.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sim.caches.groups import Group
from sim.errors import InputError
from sim.sanitizer import Sanitizer
from sim.trace.events import Write
from sim.trace.slots import touched


@dataclass(frozen=True)
class FirstNaN:
    """This is the first output of a request's attention that is not finite."""

    step: int
    layer: int
    group: int
    block: int
    """It is the row's last page. No other has slots that the request has not written."""
    foreseen: bool
    """The sanitizer has a finding for this request and group, in this step or before."""
    left_by: str | None
    """This harmed request stored a NaN in that page, if any did."""


class Contagion:
    def __init__(self, model: str, groups: Sequence[Group], sanitizer: Sanitizer) -> None:
        self._model, self._groups, self._sanitizer = model, groups, sanitizer
        self._spoilt: dict[tuple[int, int], str] = {}
        """It names who stored a NaN, for a layer's place in its group and a block."""
        self.first: dict[str, FirstNaN] = {}

    def zero(self, blocks: Sequence[int]) -> None:
        zeroed = set(blocks)
        self._spoilt = {page: who for page, who in self._spoilt.items() if page[1] not in zeroed}

    def observe(
        self, row: Write, layer: int, place: int, given: list[bool], returned: list[bool]
    ) -> None:
        """Note for which of a row's tokens one layer's attention took and gave finite values."""
        who, group = row.request.id, self._groups[row.group]
        if not all(given) and who not in self.first:
            raise InputError(
                f"{self._model}: it overflows fp32 by layer {layer}, "
                "so a NaN would say nothing of a cache"
            )
        for run in (runs := list(touched(row, group))):
            page = place, run.block
            if not all(given[run.start - row.start : run.stop - row.start]):
                self._spoilt[page] = who
            elif run.slots.stop == group.block_size and self._spoilt.get(page) != who:
                self._spoilt.pop(page, None)  # Every slot has been written again.
        if not all(returned) and who not in self.first:
            block = runs[-1].block
            flagged = {(finding.request, finding.group) for finding in self._sanitizer.findings}
            foreseen, left_by = (who, row.group) in flagged, self._spoilt.get((place, block))
            self.first[who] = FirstNaN(row.step, layer, row.group, block, foreseen, left_by)
