"""This module names what a cross-check cannot look at. It needs no torch.

The kernels cannot replay the reads of a draft tree, an encoder cache, cross-attention, a dummy
request, a wrong window, a ring that is shifted or lies in several blocks, or a ring or a state in
nvfp4. Nor can they replay any read after a copy into a further pool whose groups are sized in other
proportions.
"""

from collections.abc import Iterator, Sequence
from enum import StrEnum

from sim.caches.formats import FORMATS
from sim.caches.groups import CrossAttention, EncoderCache, Group, Ring
from sim.findings import Finding, FindingKind
from sim.result import CrossCheck, Verdict
from sim.status import Unchecked
from sim.trace.events import Read
from sim.trace.slots import misses_window, touched

_NO_READ = Unchecked(
    "the kernels: the run made no read that the cross-check could compare",
    "give it a request that reads its cache back, or leave out --cross-check",
)


class Gap(StrEnum):
    """The kernels cannot replay these reads."""

    TREE = "the reads of draft trees"
    OTHER_WINDOW = "the reads with another window than their group's"
    ENCODER = "the reads of an encoder cache"
    CROSS_ATTENTION = "the reads of cross-attention"
    DUMMY = "the reads of a dummy request"
    SHIFTED_RING = "the reads of a ring that is shifted or lies in several blocks"
    PACKED_FORMAT = "the reads of a ring or a Mamba state in a format that packs its elements"
    NARROW_SOURCE = "the reads after a copy into a pool whose groups are sized otherwise"


def gap_in(read: Read, group: Group) -> Gap | None:
    if isinstance(group, EncoderCache):
        return Gap.CROSS_ATTENTION if isinstance(group, CrossAttention) else Gap.ENCODER
    if not group.is_attention and FORMATS[group.dtype].unit_elements > 1:
        return Gap.PACKED_FORMAT
    if isinstance(group, Ring):
        places = {(run.block, run.base % group.block_size) for run in touched(read, group)}
        if read.unit or places - {(block, 0) for block in read.blocks[:1]}:
            return Gap.SHIFTED_RING
    if misses_window(read, group) is not None:
        return Gap.OTHER_WINDOW
    if read.tree:
        return Gap.TREE
    return None if read.request.finite else Gap.DUMMY


def is_beyond_kernels(finding: Finding) -> bool:
    """Say whether a finding concerns only the scheduler or the model, so no access can show it.

    Without a request, a finding on the pool's accounts is a leak or a faulty free queue, and an
    overflow during the run is a batch beyond the scheduler's limits.
    """
    if finding.kind in (FindingKind.POOL_ACCOUNTING, FindingKind.INDEX_OVERFLOW):
        return finding.request is None and finding.step is not None
    return finding.kind in (FindingKind.STALL, FindingKind.CRASH, FindingKind.WRONG_INPUT)


def left_unchecked(
    check: CrossCheck, findings: Sequence[Finding], gaps: Sequence[Gap]
) -> Iterator[Unchecked]:
    """Yield what the cross-check was asked for, and could not look at."""
    for gap in gaps:
        advice = "leave out --cross-check to get the sanitizer's verdict alone"
        yield Unchecked(f"the kernels: they cannot replay {gap}", advice)
    if findings or check.verdict == Verdict.DISAGREE:
        return
    if not (check.reads or gaps):
        yield _NO_READ
    for why in check.unsupported if check.reads else ():
        advice = "leave out --kernels vllm to get a verdict from kvsan's kernels"
        yield Unchecked(f"vLLM's kernels: kvsan's stood in where {why}", advice)
