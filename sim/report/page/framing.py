"""Which steps, blocks and requests a page shows slot by slot."""

from collections.abc import Sequence
from dataclasses import dataclass

from sim.findings import Finding
from sim.report.page.survey import Survey
from sim.trace.ops import DEVICE

WHOLE_STEPS = 400
WHOLE_BLOCKS = 64
WHOLE_REQUESTS = 40
OPENING_STEPS = 100
"""A finding this early has the whole way to it drawn, however long the run is."""
FINDINGS_SHOWN = 8
BEFORE, AFTER = 4, 2
"""Steps around a finding. Each step of its story gets one on either side."""


@dataclass(frozen=True)
class Focus:
    blocks: tuple[tuple[str, int], ...]
    """Pool and block. Whoever holds one of these is drawn too."""
    cast: tuple[str, ...] | None
    """Requests, whose newest blocks are drawn too. None stands for all."""


@dataclass(frozen=True, kw_only=True)
class Framing:
    steps: frozenset[int]
    overall: Focus
    findings: Sequence[Finding]

    def focus(self, step: int) -> Focus:
        """In a large run, on the findings that this step has to do with, the nearest first."""
        if self.overall.cast is None or not self.findings:
            return self.overall
        nearest = sorted(self.findings, key=lambda finding: abs((finding.step or 0) - step))
        return _focus_on([one for one in nearest if step in _steps_around(one)] or nearest[:1])


def pool_of(finding: Finding) -> str:
    return finding.pool or DEVICE


def frame(surveys: Sequence[Survey], findings: Sequence[Finding], parting: int | None) -> Framing:
    """One framing serves both designs, so that they show the same steps and blocks."""
    findings = findings[:FINDINGS_SHOWN]
    steps = {step for finding in findings for step in _steps_around(finding)}
    steps |= set() if parting is None else {parting - 1, parting, parting + 1}
    for survey in surveys:
        if survey.steps <= WHOLE_STEPS:
            steps.update(_opening(survey, WHOLE_STEPS))
        elif findings and (findings[0].step or 0) < OPENING_STEPS:
            steps.update(_opening(survey, OPENING_STEPS))
    used = tuple(dict.fromkeys(block for survey in surveys for block in survey.blocks))
    overall = _focus_on(findings)
    if len(used) <= WHOLE_BLOCKS and max(one.requests for one in surveys) <= WHOLE_REQUESTS:
        overall = Focus((*used, *overall.blocks), None)
    elif not (overall.blocks or overall.cast):
        overall, findings = Focus(used[:16], ()), []
    return Framing(steps=frozenset(steps), overall=overall, findings=findings)


def _focus_on(findings: Sequence[Finding]) -> Focus:
    blocks = ((pool_of(one), one.block) for one in findings if one.block is not None)
    cast = (one.request for one in findings if one.request)
    return Focus(tuple(dict.fromkeys(blocks)), tuple(dict.fromkeys(cast)))


def _opening(survey: Survey, most: int) -> list[int]:
    steps = [survey.first]
    while steps[-1] < survey.last and len(steps) < most:
        steps.append(survey.step_after(steps[-1]))
    return steps


def _steps_around(finding: Finding) -> list[int]:
    if finding.step is None:
        return []
    told = [step for event in finding.history for step in (event.step, event.last_step)]
    steps = [step + near for step in told for near in (-1, 0, 1)]
    return [*steps, *range(finding.step - BEFORE, finding.step + AFTER + 1)]
