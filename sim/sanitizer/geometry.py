"""The invariants of size: pages fit their content, offsets their integers, batches their arrays."""

from collections.abc import Sequence

from sim.caches.formats import FORMATS
from sim.caches.groups import Group
from sim.findings import Finding, FindingKind
from sim.trace.events import EndStep, Pool


def check_geometry(groups: Sequence[Group], num_blocks: int) -> list[Finding]:
    findings = []
    for index, group in enumerate(groups):
        if message := _misfit(group, groups):
            findings.append(
                Finding(kind=FindingKind.BLOCK_SIZE_MISMATCH, group=index, message=message)
            )
        elif message := _overflow(group, num_blocks):
            findings.append(Finding(kind=FindingKind.INDEX_OVERFLOW, group=index, message=message))
    return findings


def check_batch(batch: EndStep, pool: Pool) -> Finding | None:
    if batch.rows > pool.max_num_seqs > 0:
        what, room = (
            f"{batch.rows:,} requests",
            f"max_num_seqs = {pool.max_num_seqs:,} block tables",
        )
    elif batch.tokens > (budget := pool.max_num_batched_tokens) > 0:
        what, room = f"{batch.tokens:,} tokens", f"max_num_batched_tokens = {budget:,} slots"
    else:
        return None
    message = f"the batch has {what}, but the worker has room for {room}"
    return Finding(kind=FindingKind.INDEX_OVERFLOW, step=batch.step, message=message)


def addressable_blocks(group: Group) -> int:
    """Return how many blocks of a pool lie wholly within the range of a kernel's offsets."""
    return (1 << group.offset_bits - 1) // _page_elements(group)


def _page_elements(group: Group) -> int:
    return max(1, int(group.page_bytes * 8 / FORMATS[group.dtype].bits))


def _misfit(group: Group, groups: Sequence[Group]) -> str:
    """A block is a whole number of kernel blocks, a page holds its content, and pages are equal."""
    if group.block_size % group.kernel_block_size:
        return (
            f"the {group.kind} group's blocks of {group.block_size} tokens cannot be "
            f"split into the kernel's blocks of {group.kernel_block_size}"
        )
    if group.state_bytes > group.page_bytes:
        sizes = sorted({other.block_size for other in groups if other.is_attention})
        return (
            f"a Mamba state of {group.state_bytes:,} bytes does not fit a page, which has "
            f"{group.page_bytes:,} at attention block size {' and '.join(map(str, sizes))}"
        )
    if group.block_size * group.token_bytes > group.page_bytes:
        return (
            f"a block of the {group.kind} group needs {group.block_size * group.token_bytes:,} "
            f"bytes, but the next one begins after {group.page_bytes:,}"
        )
    widest = max(groups, key=lambda other: other.page_bytes)
    if group.page_bytes < widest.page_bytes:
        under = widest.page_bytes // max(1, group.page_bytes)
        under += under == 1
        return (
            f"a block of the {group.kind} group has {group.page_bytes:,} bytes and one of the "
            f"{widest.kind} group {widest.page_bytes:,}, in one pool: the first's block {under} "
            "overlaps the second's block 1"
        )
    return ""


def _overflow(group: Group, num_blocks: int) -> str:
    first = addressable_blocks(group)
    if first >= num_blocks:
        return ""
    return (
        f"the {group.kind} group's kernel computes offsets in {group.offset_bits} bits, and a page "
        f"has {_page_elements(group):,} elements: they overflow from block {first:,} on, in a pool "
        f"of {num_blocks:,}"
    )
