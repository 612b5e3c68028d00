"""All that a page shows, as one JSON document."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

from sim.findings import Finding
from sim.report import facts
from sim.report.kinds import EXPLANATIONS
from sim.report.page.camera import Camera
from sim.report.page.framing import FINDINGS_SHOWN, Framing, frame, pool_of
from sim.report.page.narration import group_names
from sim.report.page.parting import first_difference
from sim.report.page.survey import Survey
from sim.report.page.takes import Json, Replay, retake, short_name
from sim.report.words import reason_for
from sim.result import Result
from sim.sanitizer.geometry import addressable_blocks
from sim.search.runner import PoolView

LONGEST_TEXT = 2000


@dataclass(frozen=True, kw_only=True)
class Side:
    """One design's run."""

    label: str
    settings: Sequence[str] = ()
    """What sets it apart from the other side."""
    result: Result
    survey: Survey
    replay: Replay
    facts: Sequence[facts.Fact]
    step_us: int | None = 1
    """None if the cost model times each step, and 1 if nothing does."""


def compose(
    sides: Sequence[Side], *, description: str, command: str, advice: Iterable[facts.Fact] = ()
) -> Json:
    """The first side's findings lead. A second side is the same workload under another design."""
    findings = [finding for side in sides for finding in side.result.findings]
    surveys = [side.survey for side in sides]
    parting = None
    if len(sides) == 2 and findings and findings[0].step is not None:
        # Had they not parted by then, the second would have that finding too.
        parting = first_difference(
            sides[0].replay, sides[1].replay, findings[0].step, surveys[0].steps
        )
    framing = frame(surveys, findings, parting)
    layers = {
        finding.group: finding.layer
        for finding in findings[:FINDINGS_SHOWN]
        if finding.group is not None and finding.layer is not None
    }
    return {
        "name": _cut(sides[0].result.scenario),
        "description": _cut(description),
        "command": _cut(command),
        "advice": _facts(advice),
        "parting": parting,
        "sides": [_side(side, framing, layers) for side in sides],
    }


def _side(side: Side, framing: Framing, layers: dict[int, int]) -> Json:
    result, survey = side.result, side.survey
    camera = Camera(survey, framing, layers)
    if survey.steps and framing.steps:
        retake(side.replay, camera)
    more = len(result.findings[FINDINGS_SHOWN:]) + result.stats.findings_omitted
    return {
        "label": side.label,
        "settings": [*map(_cut, side.settings)],
        "status": result.status,
        "outcome": result.outcome,
        "unchecked": _facts(facts.unchecked(result.unchecked)),
        "refusal": _cut(reason_for(result)) if result.status == "refused" else None,
        "findings": [*map(_finding, result.findings[:FINDINGS_SHOWN])],
        "more_findings": more,
        "verdict": result.cross_check.verdict if result.cross_check else None,
        "kernels": _facts(facts.kernels(result)),
        "facts": _facts(side.facts),
        "pools": {name: _pool(pool) for name, pool in survey.pools.items()},
        "first_step": survey.first,
        "last_step": survey.last,
        "prefix_caching": "prefix-hit" in result.paths,
        "timeline": survey.timeline.to_json(),
        "frames": list(camera.frames.values()),
        "histories": camera.histories(),
        "jobs": camera.jobs(),
    }


def _finding(finding: Finding) -> Json:
    explanation = EXPLANATIONS[finding.kind]
    return asdict(finding) | {
        "pool": pool_of(finding),
        "request": finding.request and short_name(finding.request),
        "message": _cut(finding.message),
        "history": [asdict(one) | {"message": _cut(one.message)} for one in finding.history],
        "meaning": explanation.meaning,
        "cause": explanation.cause,
        "remedy": explanation.remedy,
    }


def _pool(pool: PoolView) -> Json:
    kept = ("kind", "dtype", "block_size", "kernel_block_size", "page_slots", "window", "chunk")
    kept_too = (
        "compress_ratio",
        "layers",
        "page_bytes",
        "state_bytes",
        "table_width",
        "offset_bits",
    )
    groups = [
        {"name": name, "addressable": min(pool.num_blocks, addressable_blocks(group))}
        | {key: getattr(group, key) for key in (*kept, *kept_too)}
        for name, group in zip(group_names(pool.groups), pool.groups, strict=True)
    ]
    return {"num_blocks": pool.num_blocks, "computes": pool.layout is not None, "groups": groups}


def _facts(entries: Iterable[facts.Fact]) -> list[facts.Fact]:
    return [(label, _cut(value)) for label, value in entries]


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
