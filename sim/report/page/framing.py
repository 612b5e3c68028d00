"""This module chooses the steps, blocks and requests that a page shows slot by slot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sim.findings import Finding
from sim.report.page.outline import Outline
from sim.trace.events import Pool

WHOLE_STEPS = 400
WHOLE_BLOCKS = 64
WHOLE_REQUESTS = 40
OPENING_STEPS = 100
"""A finding this early has the whole way to it drawn, however long the run is."""
FINDINGS_SHOWN = 8
BEFORE, AFTER = 4, 2
"""So many steps are drawn around a finding. Each step of its history gets one on either side."""


@dataclass(frozen=True)
class Focus:
    blocks: tuple[tuple[str, int], ...]
    """Each block comes with the name of its pool. Whoever holds one of these is drawn too."""
    requests: tuple[str, ...] | None
    """These requests are drawn with their newest blocks. None stands for all."""

    def blocks_in(self, pool: Pool) -> list[int]:
        named = (block for name, block in self.blocks if name == pool.name)
        return [block for block in named if block < pool.num_blocks]


@dataclass(frozen=True, kw_only=True)
class Framing:
    steps: frozenset[int]
    overall: Focus
    findings: Sequence[Finding]
    """Each of these names its pool."""
    layers: Mapping[int, int]
    """It has the groups whose codecs are drawn, and the layer that matters in each."""

    def focus(self, step: int) -> Focus:
        """In a large run, a step shows the findings that it has to do with, the nearest first."""
        if self.overall.requests is None or not self.findings:
            return self.overall
        nearest = sorted(self.findings, key=lambda finding: abs((finding.step or 0) - step))
        return _focus_on([one for one in nearest if step in _steps_around(one)] or nearest[:1])


def choose_framing(
    outlines: Sequence[Outline], findings: Sequence[Finding], difference: int | None
) -> Framing:
    """One framing serves both designs, so that they show the same steps and blocks."""
    findings = findings[:FINDINGS_SHOWN]
    steps = {step for finding in findings for step in _steps_around(finding)}
    steps |= set() if difference is None else {difference - 1, difference, difference + 1}
    for outline in outlines:
        if outline.steps <= WHOLE_STEPS:
            steps.update(_opening(outline, WHOLE_STEPS))
        elif findings and (findings[0].step or 0) < OPENING_STEPS:
            steps.update(_opening(outline, OPENING_STEPS))
    layers = {f.group: f.layer for f in findings if f.group is not None and f.layer is not None}
    used = tuple(dict.fromkeys(block for outline in outlines for block in outline.blocks))
    overall = _focus_on(findings)
    if len(used) <= WHOLE_BLOCKS and max(one.tables for one in outlines) <= WHOLE_REQUESTS:
        overall = Focus((*used, *overall.blocks), None)
    elif not (overall.blocks or overall.requests):
        overall, findings = Focus(used[:16], ()), []
    return Framing(steps=frozenset(steps), overall=overall, findings=findings, layers=layers)


def _focus_on(findings: Sequence[Finding]) -> Focus:
    blocks = ((one.pool or "", one.block) for one in findings if one.block is not None)
    requests = (one.request for one in findings if one.request)
    return Focus(tuple(dict.fromkeys(blocks)), tuple(dict.fromkeys(requests)))


def _opening(outline: Outline, most: int) -> list[int]:
    steps = [outline.first]
    while steps[-1] < outline.last and len(steps) < most:
        steps.append(outline.step_after(steps[-1]))
    return steps


def _steps_around(finding: Finding) -> list[int]:
    if finding.step is None:
        return []
    told = [step for event in finding.history for step in (event.step, event.last_step)]
    steps = [step + near for step in told for near in (-1, 0, 1)]
    return [*steps, *range(finding.step - BEFORE, finding.step + AFTER + 1)]
