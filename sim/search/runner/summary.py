"""What a result says of its scenario: the paths that it could reach, and all that went unjudged."""

from dataclasses import replace

from sim.caches.codecs import DEFAULT_RANGE
from sim.caches.formats import FORMATS
from sim.caches.groups import Ring
from sim.config.schema import Config, Scenario
from sim.engines.layout import Layout
from sim.engines.worker import Server
from sim.result import Result
from sim.search.runner.inspection import Inspection
from sim.status import Unchecked
from sim.trace.events import DEVICE, HOST

NO_REQUESTS = Unchecked(
    "everything but start-up: there are no requests",
    "list some, give a --trace, or let fuzz make them",
)
NO_STEP = Unchecked(
    "everything but start-up: no request was ever scheduled",
    "give a request that is not aborted before its first step",
)


def summarize(
    result: Result,
    scenario: Scenario,
    server: Server,
    inspection: Inspection,
    *unchecked: Unchecked,
) -> Result:
    """Conclude an inspection, with what only the scenario and kvsan's own worker know."""
    config, worker, result = scenario.config, server.workers[DEVICE], inspection.conclude(result)
    layout, lengths = worker.layout, inspection.tally.lengths
    cut_short = sum(count for length, count in lengths.items() if length > config.max_model_len)
    stats = replace(
        result.stats, requests_cut_short=cut_short, calibrations=worker.calibration.count
    )
    reached = {**result.paths, "model-length": cut_short, "prefill-checkpoint": worker.checkpoints}
    reachable = _reachable(scenario, layout, server.start.pools[0].cached_are_free)
    groups = [
        replace(group, indexer_dtype=storage.written[-1].dtype) if group.indexer_dtype else group
        for group, storage in zip(result.groups, layout.storage, strict=True)
    ]
    if not (stats.steps or result.findings or unchecked):
        unchecked = (NO_STEP if stats.requests_total else NO_REQUESTS,)
    return replace(
        result,
        groups=tuple(groups),
        stats=stats,
        paths={name: reached.get(name, 0) for name, can in reachable if can or reached.get(name)},
        not_checked=(*result.not_checked, *_blind_spots(config, layout, worker.rewinds)),
    ).with_unchecked(*unchecked, *_unsettled_states(config, layout))


def _reachable(
    scenario: Scenario, layout: Layout, sees_evictions: bool
) -> list[tuple[str, object]]:
    """List every dangerous path, and whether this configuration can reach it."""
    config, groups, transfer = scenario.config, layout.groups, scenario.transfer
    attention = [group for group in groups if group.is_attention]
    return [
        ("page-reused", True),
        ("page-changed-group", len(groups) > 1),
        ("page-changed-format", len({group.dtype for group in groups}) > 1),
        ("leftovers-loaded", attention),
        ("window-release", any(group.frees_early for group in attention)),
        ("ring-wrap", any(isinstance(group, Ring) for group in groups)),
        ("draft-rejected", config.max_drafts),
        ("full-rejection", config.max_drafts),
        ("prefix-hit", config.prefix_caching),
        ("same-step-hit", config.prefix_caching),
        ("eviction", config.prefix_caching and sees_evictions),
        ("chunked-prefill", config.chunked_prefill),
        ("prefill-checkpoint", any(group.checkpoint_alignment for group in groups)),
        ("preemption", True),
        ("mid-batch-preemption", config.policy == "priority"),
        ("mid-prefill-preemption", config.chunked_prefill),
        ("hit-after-preemption", config.prefix_caching),
        ("abort", True),
        ("model-length", True),
        ("load", transfer),
        ("failed-load", transfer),
        ("abort-during-load", transfer),
        ("offload", transfer and transfer.source == HOST),
    ]


def _blind_spots(config: Config, layout: Layout, rewinds: int) -> list[str]:
    unranged = any(
        FORMATS[group.dtype].quantised and not (spec.k_range or spec.v_range)
        for spec, group in zip(config.groups, layout.groups, strict=True)
    )
    no_drafter = not any(group.drafter for group in layout.groups)
    assumed = f"none is taken to exceed {DEFAULT_RANGE:g}"
    spots = [
        (unranged, f"whether real values fit the scales: {assumed}"),
        (rewinds, f"why {rewinds:,} rows compute tokens over again"),
        (config.lookahead_slots and no_drafter, "the drafter's own KV writes (EAGLE or MTP)"),
    ]
    return [what for applies, what in spots if applies]


def _unsettled_states(config: Config, layout: Layout) -> list[Unchecked]:
    return [
        Unchecked(
            f"group {index}'s Mamba states: {config.max_drafts} drafts can span a whole block of "
            f"{layout.groups[index].block_size} in align mode",
            "use a block size above the number of drafts",
        )
        for index in sorted(layout.unsettled)
    ]
