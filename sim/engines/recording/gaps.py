"""This module handles the keys that a recording leaves out. An audit never goes by a default."""

from dataclasses import replace
from typing import Any

from sim.caches.groups import Kind
from sim.config.design import Design
from sim.config.limits import MAX_TOKENS
from sim.config.schema import GroupSpec, Scenario
from sim.engines.recording.reader import Recording
from sim.errors import CannotCheck
from sim.faults.ring_sizing import assert_divides
from sim.status import Unchecked

_LIMITS = ("max_num_batched_tokens", "max_num_seqs")


def without_guesses(recording: Recording) -> tuple[Scenario, list[Unchecked]]:
    """Return the scenario to judge by, and what that leaves unchecked, or raise `CannotCheck`."""
    scenario, stated = recording.scenario, recording.stated
    config, kernel, unchecked = scenario.config, scenario.kernel, []
    groups = list(config.groups)
    for index, (group, given) in enumerate(zip(config.groups, stated["groups"], strict=True)):
        aligned = group.mode == "align" or (group.mode is None and config.prefix_caching)
        if group.block_size is None and (group.kind != Kind.MAMBA or aligned):
            gap = _missing(index, "block_size", "which slots the steps touch")
            raise CannotCheck(f"{recording.path}: {gap.what}", gap.advice)
        if group.kind == Kind.RING and group.compress_ratio is None:
            groups[index] = replace(group, compress_ratio=_ratio_in_vllm(recording, group))
            if groups[index].compress_ratio is None:
                unchecked.append(_missing(index, "compress_ratio", "what is read from the ring"))
        # A lone group meets only leftovers of its own format, whatever that is.
        if "dtype" not in given and len(groups) > 1 and scenario.kernel.loads != "exact":
            unchecked.append(_missing(index, "dtype", "stale pages"))
            kernel = replace(kernel, loads="exact")
    unlimited: dict[str, Any] = {name: MAX_TOKENS for name in _LIMITS if name not in stated}
    config = replace(config, groups=tuple(groups), **unlimited)
    return replace(scenario, config=config, kernel=kernel), unchecked


def _ratio_in_vllm(recording: Recording, ring: GroupSpec) -> int | None:
    """vLLM's scheduler is not told the ratio, but vLLM sizes a ring by it and by the drafts."""
    scenario, capacity = recording.scenario, ring.block_size or 0
    if not recording.is_of_vllm or scenario.design.ring_sizing != Design.ring_sizing:
        return None
    drafts = scenario.config.max_drafts
    ratios = range(min(capacity, 1024), 0, -1)
    return next((r for r in ratios if assert_divides(r, drafts, None) == capacity), None)


def _missing(group: int, key: str, what: str) -> Unchecked:
    name = f"config.groups.{group}.{key}"
    return Unchecked(f"{what}: {name} is not given", f"add it to the file, or --set {name}=VALUE")
