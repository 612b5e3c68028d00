"""This module gathers all that a page shows in one JSON document."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from sim.findings import Finding
from sim.report import facts
from sim.report.page.excerpts import excerpt
from sim.report.page.frames import FrameWatcher
from sim.report.page.framing import FINDINGS_SHOWN, WHOLE_STEPS, Framing
from sim.report.page.narration import group_names
from sim.report.page.touches import Json, short_name
from sim.report.page.watching import Side
from sim.result import CrossCheck, Verdict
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
        "name": cut(sides[0].result.scenario),
        "description": cut(description),
        "command": cut(command),
        "advice": _facts(advice),
        "lead": 0,
        "first_difference": framing.difference,
        "sides": [_side(side, framing) for side in sides],
    }


def _side(side: Side, framing: Framing) -> Json:
    result, outline, refusal = side.result, side.outline, facts.refusal(side.result)
    watcher = FrameWatcher(side, framing)
    watcher.watch()
    early = framing.early_end
    return {
        "label": side.label,
        "settings": [*map(cut, side.settings)],
        "status": result.status,
        "outcome": result.outcome,
        "unchecked": _facts(facts.unchecked(result.unchecked)),
        "refusal": refusal and cut(refusal),
        "findings": [_finding(one, side) for one in side.findings[:FINDINGS_SHOWN]],
        "more_findings": len(result.findings[FINDINGS_SHOWN:]) + result.stats.findings_omitted,
        "evidence": result.cross_check and _evidence(result.cross_check),
        "caveat": side.caveat and cut(side.caveat),
        "test_pool": side.test_pool,
        "kernels": _facts(facts.kernels(result)),
        "facts": _facts(side.facts),
        "own_pool": outline.own_pool,
        "pools": {name: _pool(pool) for name, pool in outline.pools.items()},
        "concurrent": outline.concurrent,
        "first_step": outline.first,
        "last_step": outline.last,
        "prefix_caching": "prefix-hit" in result.paths,
        "drawn_whole": outline.steps <= WHOLE_STEPS,
        "timeline": outline.timeline.to_json(),
        "early": None if early is None else outline.timeline.to_json(early) | {"last_step": early},
        **watcher.to_json(),
    }


def _evidence(check: CrossCheck) -> Json:
    is_tried = check.verdict != Verdict.NOT_APPLICABLE
    words = (
        f"{check.verdict} on {facts.whose_kernels(check)}"
        if is_tried
        else "kernels: not applicable"
    )
    return {"verdict": check.verdict, "words": words, "is_kvsans": facts.is_kvsans(check)}


def _finding(finding: Finding, side: Side) -> Json:
    return asdict(finding) | {
        "request": finding.request and short_name(finding.request),
        "message": cut(finding.message),
        "source": (source := facts.blamed(finding)) and cut(source),
        "excerpt": excerpt(finding.source, side.package or side.result.vllm_path),
        "addresses": _facts(facts.address(finding.address)) if finding.address else [],
        "history": [asdict(one) | {"message": cut(one.message)} for one in finding.history],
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
    return [(label, cut(value)) for label, value in entries]


def cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
