"""This module gathers all that a page shows in one JSON document."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace

from sim.findings import Finding
from sim.report import facts
from sim.report.kinds import EXPLANATIONS
from sim.report.page.difference import first_difference
from sim.report.page.frames import FrameWatcher
from sim.report.page.framing import FINDINGS_SHOWN, Framing, choose_framing
from sim.report.page.narration import group_names
from sim.report.page.outline import Outline
from sim.report.page.watching import Replay, StepWatcher, release_last_run
from sim.report.page.words import Json, short_name
from sim.report.words import reason_for
from sim.result import Result
from sim.sanitizer.geometry import addressable_blocks
from sim.status import Status
from sim.trace.events import Pool

LONGEST_TEXT = 2000
_GROUP_KEYS = (
    *("kind", "dtype", "block_size", "kernel_block_size", "page_slots", "window", "chunk"),
    *("compress_ratio", "layers", "page_bytes", "state_bytes", "table_width", "offset_bits"),
)


@dataclass(frozen=True, kw_only=True)
class Side:
    """This is the run of one design."""

    label: str
    settings: Sequence[str] = ()
    """These set it apart from the other side."""
    result: Result
    outline: Outline
    replay: Replay
    facts: Sequence[facts.Fact]

    @property
    def findings(self) -> list[Finding]:
        """Return the findings with the name of their pool, even if that is the server's own."""
        own = self.outline.own_pool
        return [replace(finding, pool=finding.pool or own) for finding in self.result.findings]

    def show_to(self, watcher: StepWatcher) -> None:
        opening, steps = self.outline.opening, self.outline.steps
        if opening and (opening.steps == steps or opening.last_step > watcher.last_step):
            watcher.watch(opening.replay, steps)
        elif steps and watcher.last_step >= self.outline.first:
            release_last_run()
            watcher.watch(self.replay, steps)


def compose(
    sides: Sequence[Side], *, description: str, command: str, advice: Iterable[facts.Fact] = ()
) -> Json:
    """The first side's findings lead. A second side is the same workload under another design."""
    findings = [finding for side in sides for finding in side.findings]
    difference = None
    if len(sides) == 2 and findings and findings[0].step is not None:
        # If they did not differ by then, the second would have that finding too.
        difference = first_difference([side.show_to for side in sides], findings[0].step)
    framing = choose_framing([side.outline for side in sides], findings, difference)
    return {
        "name": _cut(sides[0].result.scenario),
        "description": _cut(description),
        "command": _cut(command),
        "advice": _facts(advice),
        "first_difference": difference,
        "sides": [_side(side, framing) for side in sides],
    }


def _side(side: Side, framing: Framing) -> Json:
    result, outline = side.result, side.outline
    watcher = FrameWatcher(outline, framing)
    side.show_to(watcher)
    more = len(result.findings[FINDINGS_SHOWN:]) + result.stats.findings_omitted
    return {
        "label": side.label,
        "settings": [*map(_cut, side.settings)],
        "status": result.status,
        "outcome": result.outcome,
        "unchecked": _facts(facts.unchecked(result.unchecked)),
        "refusal": _cut(reason_for(result)) if result.status == Status.REFUSED else None,
        "findings": [*map(_finding, side.findings[:FINDINGS_SHOWN])],
        "more_findings": more,
        "verdict": result.cross_check.verdict if result.cross_check else None,
        "kernels": _facts(facts.kernels(result)),
        "facts": _facts(side.facts),
        "own_pool": outline.own_pool,
        "pools": {name: _pool(pool) for name, pool in outline.pools.items()},
        "concurrent": outline.concurrent,
        "first_step": outline.first,
        "last_step": outline.last,
        "prefix_caching": "prefix-hit" in result.paths,
        "timeline": outline.timeline.to_json(),
        **watcher.to_json(),
    }


def _finding(finding: Finding) -> Json:
    explanation = EXPLANATIONS[finding.kind]
    return asdict(finding) | {
        "request": finding.request and short_name(finding.request),
        "message": _cut(finding.message),
        "history": [asdict(one) | {"message": _cut(one.message)} for one in finding.history],
        "meaning": explanation.meaning,
        "cause": explanation.cause,
        "remedy": explanation.remedy,
    }


def _pool(pool: Pool) -> Json:
    groups = [
        {"name": name, "addressable": min(pool.num_blocks, addressable_blocks(group))}
        | {key: getattr(group, key) for key in _GROUP_KEYS}
        for name, group in zip(group_names(pool.groups), pool.groups, strict=True)
    ]
    return {
        "num_blocks": pool.num_blocks,
        "tier": pool.tier,
        "computes": bool(pool.tiles),
        "groups": groups,
    }


def _facts(entries: Iterable[facts.Fact]) -> list[facts.Fact]:
    return [(label, _cut(value)) for label, value in entries]


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
