"""This module finds where each request met its first NaN, and whether that has a known cause.

A harmed request stores NaN keys and values. They outlive it, and harm the next owner of a page
even in the same format. The sanitizer sees no values, so it names only the pages that start this.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from sim.caches.groups import Group
from sim.errors import InputError
from sim.findings import Finding
from sim.trace.events import Write
from sim.trace.slots import touched


@dataclass(frozen=True, kw_only=True)
class FirstNaN:
    """This is the first output of a request's attention that is not finite."""

    step: int
    layer: int
    group: int
    block: int
    """It is the row's last page. No other has slots that the request has not written."""
    foreseen: bool = False
    """The sanitizer has a finding for this request and group, in this step or before."""
    left_by: str | None
    """This harmed request stored a NaN in that page, if any did."""


class Contagion:
    def __init__(self, model: str, groups: Sequence[Group], layers: Sequence[range]) -> None:
        self._model = model
        self._groups = groups
        self._layers = sorted(
            (layer, group, place)
            for group, members in enumerate(layers)
            for place, layer in enumerate(members)
        )
        self._spoilt: dict[tuple[int, int], str] = {}
        """It names who stored a NaN, for a layer's place in its group and a block."""
        self._first: dict[str, FirstNaN] = {}

    def zero(self, blocks: Sequence[int]) -> None:
        zeroed = set(blocks)
        self._spoilt = {page: who for page, who in self._spoilt.items() if page[1] not in zeroed}

    def observe(self, writes: Sequence[Sequence[Write]], finite: torch.Tensor) -> None:
        """Note one step. `writes` is [group, row], and `finite` is [layer, in or out, token]."""
        rows = torch.split(finite, [row.stop - row.start for row in writes[0]], dim=2)
        for index, tokens in enumerate(rows):
            sound = tokens.tolist()
            for layer, group, place in self._layers:
                self._attended(writes[group][index], layer, place, *sound[layer])

    def first_nan(self, request: str, findings: Sequence[Finding]) -> FirstNaN | None:
        first = self._first.get(request)
        if first is None:
            return None
        steps = [f.step or 0 for f in findings if (f.request, f.group) == (request, first.group)]
        return replace(first, foreseen=any(step <= first.step for step in steps))

    def _attended(
        self, row: Write, layer: int, place: int, given: list[bool], returned: list[bool]
    ) -> None:
        who, group = row.request.id, self._groups[row.group]
        if not all(given) and who not in self._first:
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
        if not all(returned) and who not in self._first:
            block = runs[-1].block
            left_by = self._spoilt.get((place, block))
            self._first[who] = FirstNaN(
                step=row.step, layer=layer, group=row.group, block=block, left_by=left_by
            )
