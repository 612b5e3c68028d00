"""This module chooses the steps, blocks and requests that a page shows slot by slot.

A run of up to 400 steps is drawn whole. Of a longer one, each of the first 8 findings gets its
history's steps, the 4 steps before it and the 2 after. Up to 64 used blocks and 40 admissions are
all drawn, and otherwise the finding's block, its holders and its request's newest blocks. A page
stays under 5 MB by giving up the steps that are furthest from a finding.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from sim.findings import Finding
from sim.report.page.outline import Outline
from sim.report.page.watching import Action, Side, StepWatcher
from sim.trace.events import Access, Copy, EndStep, Pool, TableEdit, Zero
from sim.trace.slots import touched, touched_blocks

WHOLE_STEPS = 400
WHOLE_BLOCKS = 64
WHOLE_REQUESTS = 40
OPENING_STEPS = 100
"""A finding this early has the whole way to it drawn, however long the run is."""
FINDINGS_SHOWN = 8
BEFORE, AFTER = 4, 2
"""So many steps are drawn around a finding. Each step of its history gets one on either side."""
FIRST_REACH = 8
"""Most designs differ early, and a replay row by row is slow."""
LOPSIDED = 5
"""Beside a run that is so many times as long or as full, the other's charts would look blank."""
FEW_STEPS = 48
"""On an axis of no more steps, even one step is wide enough to see."""


class Focus(NamedTuple):
    blocks: tuple[tuple[str, int], ...]
    """Each block comes with the name of its pool. Whoever holds one of these is drawn too."""
    requests: tuple[str, ...] | None
    """These requests are drawn with their newest blocks. None stands for all."""

    def blocks_in(self, pool: Pool) -> list[int]:
        return [
            block for name, block in self.blocks if name == pool.name and block < pool.num_blocks
        ]


class Framing:
    """One framing serves both designs, so that they show the same steps and blocks."""

    def __init__(self, sides: Sequence[Side]) -> None:
        findings = [finding for side in sides for finding in side.findings][:FINDINGS_SHOWN]
        outlines = [side.outline for side in sides]
        self.steps = {step for finding in findings for step in _steps_around(finding)}
        self.difference = None
        if len(sides) == 2 and findings and findings[0].step is not None:
            # If they did not differ by then, the second would have that finding too.
            self.difference = _first_difference(sides, findings[0].step)
        if self.difference is not None:
            self.steps.update(range(self.difference - 1, self.difference + 2))
        self.early_end = _early_end(outlines)
        opening = OPENING_STEPS if findings and (findings[0].step or 0) < OPENING_STEPS else 0
        for outline in outlines:
            step = outline.first
            for _ in range(WHOLE_STEPS if outline.steps <= WHOLE_STEPS else opening):
                self.steps.add(min(step, outline.last))
                step = outline.step_after(step)
        self.layers = {
            f.group: f.layer for f in findings if f.group is not None and f.layer is not None
        }
        """It has the groups whose codecs are drawn, and the layer that matters in each."""
        used = tuple(dict.fromkeys(block for outline in outlines for block in outline.blocks))
        self.overall, self._findings = _focus_on(findings), findings
        if len(used) <= WHOLE_BLOCKS and max(one.tables for one in outlines) <= WHOLE_REQUESTS:
            self.overall, self._findings = Focus((*used, *self.overall.blocks), None), []
        elif not any(self.overall):
            self.overall, self._findings = Focus(used[:16], ()), []

    def focus(self, step: int) -> Focus:
        """In a large run, a step shows the findings that it has to do with, the nearest first."""
        nearest = sorted(self._findings, key=lambda finding: abs((finding.step or 0) - step))
        chosen = [one for one in nearest if step in _steps_around(one)] or nearest[:1]
        return _focus_on(chosen) if chosen else self.overall


def _early_end(outlines: Sequence[Outline]) -> int | None:
    """Return the step up to which both runs are charted, unless that is the end of both."""
    if len(outlines) < 2 or not all(outline.steps for outline in outlines):
        return None
    short, long = sorted(outlines, key=lambda outline: outline.last)
    first = min(short.first, long.first)
    few, many = short.last + 1 - first, long.last + 1 - first
    is_lopsided = LOPSIDED * few < many or LOPSIDED * short.timeline.peak < long.timeline.peak
    return short.last if is_lopsided and many > max(few, FEW_STEPS) else None


def _focus_on(findings: Sequence[Finding]) -> Focus:
    blocks = ((one.pool or "", one.block) for one in findings if one.block is not None)
    requests = (one.request for one in findings if one.request)
    return Focus(tuple(dict.fromkeys(blocks)), tuple(dict.fromkeys(requests)))


def _steps_around(finding: Finding) -> list[int]:
    if finding.step is None:
        return []
    told = [step for event in finding.history for step in (event.step, event.last_step)]
    steps = [step + near for step in told for near in (-1, 0, 1)]
    return [*steps, *range(finding.step - BEFORE, finding.step + AFTER + 1)]


def _first_difference(sides: Sequence[Side], last_step: int) -> int | None:
    """Replay both designs ever further, until they treat the same requests differently."""
    reach = min(FIRST_REACH, last_step)
    while True:
        one, other = (_Fingerprints(side, reach).of_steps for side in sides)
        unequal = one.items() ^ other.items()
        if unequal or reach == last_step:
            return min((step for step, _ in unequal), default=None)
        reach = min(8 * reach, last_step)


class _Fingerprints(StepWatcher):
    """It makes a hash of what each step does, in whatever order."""

    row_by_row = True
    """Two runs may bundle the same rows into different DecodeRuns."""

    def __init__(self, side: Side, last_step: int) -> None:
        super().__init__(side, last_step)
        self.of_steps: Counter[int] = Counter()
        self.watch()

    def end_step(self, end: EndStep, actions: list[Action]) -> None:
        self.of_steps[self.now] += hash((end.tokens, end.blocks_in_use))
        for event, _, awaited in actions:
            if isinstance(event, Access | TableEdit | Zero | Copy):
                self.of_steps[self.now] += _hash_of(event, self.pools[event.pool]) + bool(awaited)


def _hash_of(event: Access | TableEdit | Zero | Copy, pool: Pool) -> int:
    """Each run has Request objects of its own, and of an address only the touched slots count."""
    values = asdict(event) | {"source": None}
    if request := values.get("request"):
        values["request"] = request.id
    if isinstance(event, Access):
        group = pool.groups[event.group]
        values["base"] = next(touched(event, group), None)
        values["blocks"] = touched_blocks(event, group)
    return hash((type(event), *values.values()))
