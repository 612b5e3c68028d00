"""What a result says of its scenario: the paths that it could reach, and all that went unjudged."""

from collections.abc import Sequence
from dataclasses import replace

from sim.caches.codecs import DEFAULT_RANGE
from sim.caches.formats import FORMATS
from sim.caches.groups import Group, Ring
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
    inspection: Inspection,
    paths: dict[str, int],
    *unchecked: Unchecked,
) -> Result:
    """Add what only the scenario knows to the conclusion of an inspection.

    `paths` has all that can be reached, with a count where the events do not tell of one.
    """
    lengths, longest = inspection.tally.lengths, scenario.config.max_model_len
    cut_short = sum(count for length, count in lengths.items() if length > longest)
    reached = paths | dict(result.paths) | {"model-length": cut_short}
    if not (result.stats.steps or result.findings or unchecked):
        unchecked = (NO_STEP if result.stats.requests_total else NO_REQUESTS,)
    stats = replace(result.stats, requests_cut_short=cut_short)
    return replace(result, stats=stats, paths=reached).with_unchecked(*unchecked)


def of_own_worker(
    result: Result, scenario: Scenario, server: Server
) -> tuple[Result, dict[str, int]]:
    """Add what only kvsan's own worker knows to a result, and return the paths for `summarize`."""
    config, worker = scenario.config, server.workers[DEVICE]
    layout, sees_evictions = worker.layout, server.start.pools[0].cached_are_free
    paths = dict.fromkeys(reachable_paths(scenario, layout.groups, sees_evictions), 0)
    if worker.checkpoints:
        paths["prefill-checkpoint"] = worker.checkpoints
    groups = [
        replace(group, indexer_dtype=storage.written[-1].dtype) if group.indexer_dtype else group
        for group, storage in zip(result.groups, layout.storage, strict=True)
    ]
    result = replace(
        result,
        groups=tuple(groups),
        stats=replace(result.stats, calibrations=worker.calibration.count),
        not_checked=(*result.not_checked, *_blind_spots(config, layout, worker.rewinds)),
    )
    return result.with_unchecked(*_unsettled_states(config, layout)), paths


def reachable_paths(scenario: Scenario, groups: Sequence[Group], sees_evictions: bool) -> list[str]:
    """List the dangerous paths that this configuration can reach."""
    config, transfer = scenario.config, scenario.transfer
    attention = [group for group in groups if group.is_attention]
    paths = [
        ("page-reused", True),
        ("page-changed-group", len(config.groups) > 1),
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
    return [name for name, can_be_reached in paths if can_be_reached]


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
