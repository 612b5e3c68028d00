"""Find SGLang's pools of pages and of states, and read its tables, free lists and radix tree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sim.caches.codecs import Codec, Codecs, LayerCache
from sim.caches.groups import GROUPS, Group, Kind, ceil_div
from sim.config.limits import MAX_TOKENS
from sim.config.schema import GroupSpec
from sim.engines.device.sources import Sources
from sim.engines.sglang.cpu.model import FULL_LAYER, OTHER_LAYER
from sim.engines.sglang.launch import srt
from sim.engines.sglang.plan import Plan, chunk_of
from sim.trace.events import DEVICE, Pool

Slots = NDArray[Any]
WINDOW, MAMBA = "window", "mamba"
NO_SLOTS: Slots = np.zeros(0, np.int64)


@dataclass(eq=False)
class DevicePool:
    """SGLang numbers each of its pools by itself, and never hands out a pool's first page."""

    declared: Pool
    allocator: Any
    cache: Any
    """This object of SGLang's holds the bytes."""
    layer: int
    """This layer of the stand-in model uses it."""
    mapping: Slots | None = None
    """For each slot of full attention, it has the slot of the window pool that goes with it."""
    taken: dict[int, str | None] = field(default_factory=dict)
    """These pages have left the allocator, at these lines, and are not yet seen in a table."""
    freed_at: dict[int, str] = field(default_factory=dict)
    """These pages have gone back to it, at these lines, since its free list was last told."""

    def __post_init__(self) -> None:
        self.name, self.group = self.declared.name, self.declared.groups[0]
        self.page_size = self.group.page_slots
        self.codecs: Codecs = tuple(cache.asked for cache in self.group.caches)
        for method in ("alloc", "alloc_extend", "alloc_decode"):
            if hasattr(self.allocator, method):
                setattr(self.allocator, method, self._noting(getattr(self.allocator, method)))

    def translated(self, slots: Slots) -> Slots:
        """Return this pool's slots for those of the request-to-token table."""
        return slots if self.mapping is None else self.mapping[slots]

    def free_pages(self) -> list[int]:
        allocator = self.allocator
        if hasattr(allocator, "get_all_free_pages"):
            return list(allocator.get_all_free_pages().tolist())
        lists = (getattr(allocator, name, None) for name in _FREE_LISTS)
        return [page for one in lists if one is not None for page in one.tolist()]

    def _noting(self, allocate: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*arguments: Any, **options: Any) -> Any:
            if (slots := allocate(*arguments, **options)) is not None:
                size, source = self.page_size, Sources.caller() if Sources.is_on else None
                self.taken |= {slot // size: source for slot in slots.tolist() if not slot % size}
            return slots

        return noted


_FREE_LISTS = "free_pages", "release_pages", "free_slots"


class Pools:
    def __init__(self, scheduler: Any, plan: Plan) -> None:
        self._tree, self._page_size = scheduler.tree_cache, plan.page_size
        self.requests = scheduler.req_to_token_pool
        self.table: Slots = self.requests.req_to_token.numpy()
        allocator = scheduler.token_to_kv_pool_allocator
        self.cache = cache = allocator.get_kvcache()
        full, sliding = plan.groups[Kind.FULL], plan.groups.get(Kind.SLIDING)
        has_two = hasattr(allocator, "swa_attn_allocator")
        own = allocator.full_attn_allocator if has_two else allocator
        specs = {FULL_LAYER: full} | ({OTHER_LAYER: sliding} if sliding and has_two else {})
        bytes_of_full = getattr(cache, "full_kv_pool", cache)
        self.paged = [self._pool(DEVICE, specs[FULL_LAYER], FULL_LAYER, own, bytes_of_full)]
        if OTHER_LAYER in specs:
            about = OTHER_LAYER, allocator.swa_attn_allocator, cache.swa_kv_pool
            self.paged.append(self._pool(WINDOW, specs[OTHER_LAYER], *about))
            self.paged[-1].mapping = allocator.full_to_swa_index_mapping.numpy()
        self.states: DevicePool | None = None
        self.chunk = 0
        """A prefill kernel has a state after every so many tokens of a row."""
        if mamba := plan.groups.get(Kind.MAMBA):
            self.chunk = chunk_of(mamba)
            slots = getattr(self.requests, "mamba_allocator", self.requests.mamba_pool)
            self.states = self._pool(MAMBA, mamba, OTHER_LAYER, slots, self.requests.mamba_pool)
        self.all = [*self.paged, *filter(None, [self.states])]

    def _pool(
        self, name: str, spec: GroupSpec, layer: int, allocator: Any, cache: Any
    ) -> DevicePool:
        group = _group(spec, self._page_size)
        blocks = allocator.size // group.page_slots + 1
        declared = Pool(name=name, num_blocks=blocks, groups=(group,), tiles=(1,))
        return DevicePool(declared, allocator, cache, layer)

    def first_slots_of(self, req: Any, pool: DevicePool) -> Slots:
        """Return the first slot of each page that a request holds. A Mamba state is one page."""
        row = field_of(req, "req_pool_idx")
        if pool is self.states:
            state = field_of(req, "mamba_pool_idx")
            # A finished request that gave its state to the tree keeps the number.
            is_gone = state is None or (row is None and req.finished())
            return NO_SLOTS if is_gone else np.array([int(state)])
        if row is None:
            return NO_SLOTS
        size, length = self._page_size, field_of(req, "kv_allocated_len")
        return pool.translated(self.table[row, : ceil_div(length, size) * size : size])

    def checkpoints_of(self, req: Any) -> set[int]:
        """Return the slots in which a request may store states for the radix tree."""
        slots = field_of(req, "mamba_ping_pong_track_buffer")
        return set() if slots is None else {slot for slot in slots.tolist() if slot > 0}

    def cached(self) -> Iterator[tuple[DevicePool, set[int]]]:
        """Yield each pool with those of its pages that the radix tree holds."""
        slots, states = self._in_the_tree()
        for pool in self.paged:
            pages = pool.translated(slots[:: self._page_size]) // self._page_size
            yield pool, set(pages.tolist()) - {0}
        if self.states:
            yield self.states, set(states.tolist())

    def evict_all(self) -> None:
        """A node that is written back needs room on the host, so this goes on while any leaves."""
        everything = srt("mem_cache.base_prefix_cache").EvictParams(num_tokens=MAX_TOKENS << 6)
        has_host, before = getattr(self._tree, "cache_controller", None), -1
        while before != (before := len(self._in_the_tree()[0])):
            self._tree.evict(everything)
            if has_host:
                self._tree.evict_host(everything.num_tokens)

    def _in_the_tree(self) -> tuple[Slots, Slots]:
        tree = self._tree
        if getattr(tree, "disable", False) or not hasattr(tree, "all_values_flatten"):
            return NO_SLOTS, NO_SLOTS
        if hasattr(tree, "components"):
            states = tree.all_mamba_values_flatten().numpy() if self.states else NO_SLOTS
            return tree.all_values_flatten().numpy(), states
        nodes = list(tree.root_node.children.values())  # The older trees cannot list themselves.
        for node in nodes:
            nodes += node.children.values()
        return _joined(nodes, "value"), _joined(nodes, "mamba_value")


def field_of(req: Any, name: str) -> Any:
    """Releases move the fields of a request, one by one, into its `kv`."""
    kv = getattr(req, "kv", None)
    return getattr(kv, name) if hasattr(kv, name) else getattr(req, name, None)


def _joined(nodes: list[Any], name: str) -> Slots:
    values = [value for node in nodes if (value := getattr(node, name, None)) is not None]
    return torch.cat(values).numpy() if values else NO_SLOTS


def _group(spec: GroupSpec, page_size: int) -> Group:
    size = page_size if spec.is_attention else MAX_TOKENS
    layers = range(spec.layers if spec.is_attention else 0)
    return GROUPS[spec.kind](
        block_size=size,
        kernel_block_size=size,
        dtype=spec.dtype,
        window=spec.window or 0,
        layers=spec.layers,
        mla=spec.mla,
        caches=tuple(LayerCache(layer, Codec(spec.dtype)) for layer in layers),
    )
