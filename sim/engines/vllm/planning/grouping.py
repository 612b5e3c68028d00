"""Put the layers into groups, each with one block table, as vLLM does."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace

from sim.caches.groups import Kind, ceil_div
from sim.engines.vllm.planning.pages import Page
from sim.engines.vllm.planning.scheduling import Drafting
from sim.engines.vllm.planning.startup import Startup
from sim.errors import Refusal

UNIFIED = "--disable-hybrid-kv-cache-manager"


def group_pages(startup: Startup, drafting: Drafting, pages: list[Page]) -> list[list[Page]]:
    if _is_unified(startup, drafting, pages):
        pages = _as_full(startup, pages)
    if len(_buckets(pages, _table_shape)) == 1:
        return [pages]
    if any(page.kind == Kind.RING for page in pages):
        return _packed(pages)
    buckets = _buckets(_equal_pages(startup, pages), lambda page: page)
    fewest, most = min(map(len, buckets)), max(map(len, buckets))
    # A little padding is better than many small groups.
    size = most if most < 1.5 * fewest else fewest
    return [group for bucket in buckets for group in _deal(bucket, ceil_div(len(bucket), size))]


def _table_shape(page: Page) -> Hashable:
    return page.kind, page.block_size, page.span, page.role == "ple"


def _buckets(pages: list[Page], key: Callable[[Page], Hashable]) -> list[list[Page]]:
    buckets: dict[Hashable, list[Page]] = {}
    for page in pages:
        buckets.setdefault(key(page), []).append(page)
    return list(buckets.values())


def _deal(pages: list[Page], groups: int) -> list[list[Page]]:
    return [pages[first::groups] for first in range(groups)]


def _is_unified(startup: Startup, drafting: Drafting, pages: list[Page]) -> bool:
    forced = drafting.eagle and any(page.kind == Kind.CHUNKED_LOCAL for page in pages)
    asked = startup.flags.get(UNIFIED)
    if forced and asked is False:
        startup.refusals.append("chunked-local layers with EAGLE need the hybrid manager off")
    return bool(forced or asked)


def _as_full(startup: Startup, pages: list[Page]) -> list[Page]:
    """Without the hybrid manager a local layer keeps every token, in the full layers' table."""
    sizes = [page.block_size for page in pages if page.kind == Kind.FULL]

    def promoted(page: Page) -> Page:
        size = page.block_size if startup.version == "0.26.0" else sizes[0]
        padded = page.padded_bytes and max(page.padded_bytes, size * page.slot_bytes)
        return replace(page, kind=Kind.FULL, span=0, block_size=size, padded_bytes=padded)

    local = (Kind.SLIDING, Kind.CHUNKED_LOCAL) if sizes else ()
    unified = [promoted(page) if page.kind in local else page for page in pages]
    tables = _buckets(unified, _table_shape)
    if len(tables) == 1:
        return unified
    named = " and ".join(f"{table[0].kind} (block {table[0].block_size})" for table in tables)
    startup.refusals.append(f"without the hybrid manager, {named} layers cannot share one table")
    return pages


def _equal_pages(startup: Startup, pages: list[Page]) -> list[Page]:
    """All groups draw on one pool, so a smaller page takes more tokens, or else is padded."""
    largest = max(page.bytes for page in pages)
    equal = []
    for page in pages:
        if page.kind == Kind.MAMBA or largest % page.bytes:
            page = replace(page, padded_bytes=largest)
        elif page.bytes < largest:
            if page.padded_bytes:
                startup.refusals.append(
                    f"vLLM cannot grow the window's padded page of {page.bytes:,} bytes to the "
                    f"{largest:,} of a skipped full layer; skip only sliding_window"
                )
            size = page.block_size * (largest // page.bytes)
            page = replace(page, block_size=size, padded_bytes=page.padded_bytes and largest)
        equal.append(page)
    return equal


def _packed(pages: list[Page]) -> list[list[Page]]:
    """With QSA a block holds one group's pages side by side, so they need not be equal."""
    buckets = _buckets(pages, _table_shape)
    attention = [bucket for bucket in buckets if bucket[0].kind == Kind.FULL]
    if len(attention) != 1:
        raise Refusal("QSA's attention layers and their indexers must share one block size")
    counts = [set(Counter(page.bytes for page in bucket).values()) for bucket in buckets]
    repeats = counts[buckets.index(attention[0])]
    per_group = len(pages)
    if len(repeats) == 1:
        per_group = _least_padding([max(count) for count in counts], max(repeats))
    room = max(sum(page.bytes for page in attention[0]), *(page.bytes for page in pages))
    groups = []
    for bucket in buckets:
        fitting = len(bucket) if bucket in attention else min(per_group, room // bucket[0].bytes)
        groups += _deal(bucket, ceil_div(len(bucket), fitting))
    return groups


def _least_padding(counts: list[int], least: int) -> int:
    sizes = range(max(counts), least - 1, -1)
    return min(sizes, key=lambda size: sum(-count % size for count in counts))
