"""This module gathers all that a page shows in one JSON document."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from sim.findings import Finding
from sim.report import facts
from sim.report.page.frames import FrameWatcher
from sim.report.page.framing import FINDINGS_SHOWN, Framing
from sim.report.page.narration import group_names
from sim.report.page.touches import Json, short_name
from sim.report.page.watching import Side
from sim.sanitizer.geometry import addressable_blocks
from sim.trace.events import Pool

LONGEST_TEXT = 2000
_GROUP_KEYS = (
    *("kind", "dtype", "block_size", "kernel_block_size", "page_slots", "window", "chunk"),
    *("compress_ratio", "layers", "page_bytes", "state_bytes", "table_width", "offset_bits"),
)


def compose(
    sides: Sequence[Side], description: str, command: str, advice: Iterable[facts.Fact]
) -> Json:
    """The first side's findings lead. A second side is the same workload under another design."""
    framing = Framing(sides)
    return {
        "name": _cut(sides[0].result.scenario),
        "description": _cut(description),
        "command": _cut(command),
        "advice": _facts(advice),
        "first_difference": framing.difference,
        "sides": [_side(side, framing) for side in sides],
    }


def _side(side: Side, framing: Framing) -> Json:
    result, outline, refusal = side.result, side.outline, facts.refusal(side.result)
    watcher = FrameWatcher(side, framing)
    watcher.watch()
    return {
        "label": side.label,
        "settings": [*map(_cut, side.settings)],
        "status": result.status,
        "outcome": result.outcome,
        "unchecked": _facts(facts.unchecked(result.unchecked)),
        "refusal": refusal and _cut(refusal),
        "findings": [*map(_finding, side.findings[:FINDINGS_SHOWN])],
        "more_findings": len(result.findings[FINDINGS_SHOWN:]) + result.stats.findings_omitted,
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
    return asdict(finding) | {
        "request": finding.request and short_name(finding.request),
        "message": _cut(finding.message),
        "source": (source := facts.blamed(finding)) and _cut(source),
        "history": [asdict(one) | {"message": _cut(one.message)} for one in finding.history],
        **facts.EXPLANATIONS[finding.kind],
    }


def _pool(pool: Pool) -> Json:
    groups = [
        {"name": name, "addressable": min(pool.num_blocks, addressable_blocks(group))}
        | {key: getattr(group, key) for key in _GROUP_KEYS}
        for name, group in zip(group_names(pool.groups), pool.groups, strict=True)
    ]
    about = {"num_blocks": pool.num_blocks, "tier": pool.tier, "computes": bool(pool.tiles)}
    return about | {"groups": groups}


def _facts(entries: Iterable[facts.Fact]) -> list[facts.Fact]:
    return [(label, _cut(value)) for label, value in entries]


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
