"""An audit never goes by a default for a key that a recording leaves out.

- Without `block_size` it is `unchecked`, unless the group is Mamba in mode none.
- Without `dtype`, stale pages are `unchecked` if there are several groups.
- Without `compress_ratio`, a ring's reads are `unchecked`. A recording with the key `vllm` gets the
  largest ratio for which vLLM makes a ring of that size.
- Without `checkpoints`, a block between a prefill row's first and last Mamba state is taken for a
  checkpoint, unless the group gives its `checkpoint_alignment`.
- Without `max_num_batched_tokens`, `max_num_seqs` or `max_model_len`, there is no such limit.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from sim.caches.groups import Kind, ceil_div, round_down
from sim.config.design import Design
from sim.config.limits import MAX_TOKENS
from sim.config.schema import Config, GroupSpec, Scenario
from sim.engines.layout import Layout
from sim.engines.layout.groups import is_aligned
from sim.engines.recording.reader import Recording
from sim.engines.recording.schema import RecordedRow, RecordedStep
from sim.engines.step import Checkpoint, Row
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
        if group.block_size is None and (group.kind != Kind.MAMBA or is_aligned(config, group)):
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


def implied_checkpoints(
    row: Row, tables: list[list[int]], config: Config, layout: Layout
) -> Iterator[Checkpoint]:
    """A row needs only the states at its two ends, so a block between them is a checkpoint's."""
    stop = row.computed + row.tokens
    for index, (group, spec) in enumerate(zip(layout.groups, config.groups, strict=True)):
        if not group.aligned or spec.checkpoint_alignment is not None or row.drafts:
            continue
        size, table = group.block_size, tables[index]
        column = ceil_div(stop, size) - 2
        if (row.computed - 1) // size < column < len(table) and table[column]:
            hits_inside = size > layout.hash_block_size
            unit = layout.hash_block_size if hits_inside else layout.scheduler_block_size
            length = round_down(stop - (unit if config.eagle_block_drop else 1), unit)
            yield Checkpoint(row.request, index, length, table[column])


def accepted_in(
    row: RecordedRow, frames: Iterator[RecordedStep], overlapping: bool, remaining: int
) -> int | None:
    """Return how many of the row's drafts were accepted, or None if `frames` do not tell.

    They begin with the row's own. The request ends after `remaining` more output tokens.
    """
    delivery = next(frames)
    if overlapping:
        if row.id in delivery.finished:
            return 0  # Its output is thrown away.
        if (following := next(frames, None)) is None:
            return None
        delivery, frames = following, chain([following], frames)
        if row.id in delivery.aborted:
            return 0
    if kept := (delivery.emitted or {}).get(row.id):
        return min(row.drafts, kept - 1)
    if row.id in delivery.finished:
        return remaining - 1 if 0 < remaining <= row.drafts + 1 else None
    later, last = _rows_of(row.id, frames), row
    step, next_row = next(later, (0, None))
    if overlapping and next_row and step == delivery.step:
        # That row was scheduled before this one's output was known, so the one after it tells.
        last = next_row
        step, next_row = next(later, (0, None))
        if step > delivery.step + 1 and last.drafts:
            return None
    if next_row is None:
        return None
    rejected = last.computed + last.tokens - next_row.computed
    return max(0, min(row.drafts, row.drafts - rejected))


def _rows_of(name: str, frames: Iterable[RecordedStep]) -> Iterator[tuple[int, RecordedRow]]:
    """Yield a request's rows with their steps, for as long as it keeps its tables."""
    for frame in frames:
        if name in frame.aborted or name in frame.preempted:
            return
        yield from ((frame.step, row) for row in frame.scheduled if row.id == name)
        if name in frame.finished:
            return
