"""Stand in for the kernels that move and clear slots, on the device and to and from the host."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace
from torch import Tensor

from sim.engines.device.log import Log
from sim.engines.device.patching import override, returning
from sim.engines.device.sources import Sources
from sim.engines.sglang.cpu.pools import DevicePool, Pools
from sim.engines.sglang.cpu.streams import current_stream
from sim.engines.sglang.launch import srt
from sim.errors import EngineCrash
from sim.trace.events import DEVICE, HOST, Copy, FreeQueue, Pool, Tier, Zero


class Copies:
    def __init__(self, scheduler: Any, pools: Pools, log: Log, paths: Counter[str]) -> None:
        self._log, self._paths = log, paths
        self.hosts: list[Pool] = []
        self._allocators: list[Any] = []
        # EAGLE's own pool is not judged. Those that are get their own method below.
        override(srt("mem_cache.memory_pool").MHATokenToKVPool, move_kv_cache=returning(None))
        for paged in pools.paged:
            paged.cache.move_kv_cache = partial(self._move_drafts, paged.declared)
        if states := pools.states:
            states.cache.copy_from = partial(self._copy_states, states.declared)
            states.cache.clear_slots = partial(self._clear, states.name)
        controller = getattr(scheduler.tree_cache, "cache_controller", None)
        for host, cache in _host_pools(controller):
            pool = next((one for one in pools.all if one.cache is cache), None)
            if pool:
                self._attach(host, pool)
            else:  # It is EAGLE's own.
                nothing = returning(None)
                override(
                    host, backup_from_device_all_layer=nothing, load_to_device_per_layer=nothing
                )

    def free_queues(self) -> Iterator[FreeQueue]:
        """Nobody is told to own a page of the host, so ask this only when all are to be free."""
        for pool, host in zip(self.hosts, self._allocators, strict=True):
            count = host.available_size() // pool.groups[0].page_slots
            yield FreeQueue(self._log.step, pool.name, count=count, drained=True)

    def _attach(self, host: Any, pool: DevicePool) -> None:
        """SGLang uses the host's first page, so each is told under the next number."""
        device, size = pool.declared, pool.page_size
        name = HOST if pool.name == DEVICE else f"{HOST} {pool.name}"
        mirror = replace(
            device, name=name, num_blocks=host.size // size + 1, tier=Tier.HOST, tiles=()
        )
        self.hosts.append(mirror)
        self._allocators.append(host)
        layer = pool.layer if pool.cache.__dict__.get("layer_num") == 2 else 0

        def back_up(
            _: object, host_indices: Tensor, device_indices: Tensor, *rest: Any, **options: Any
        ) -> None:
            current_stream().take_time()
            self._copy(device, device_indices, mirror, host_indices + size)

        def load(
            _: object,
            host_indices: Tensor,
            device_indices: Tensor,
            layer_id: int,
            *rest: Any,
            **options: Any,
        ) -> None:
            if layer_id == layer and not options.get("is_draft"):
                current_stream().take_time()
                self._copy(mirror, host_indices + size, device, device_indices)

        override(host, backup_from_device_all_layer=back_up, load_to_device_per_layer=load)

    def _move_drafts(self, pool: Pool, tgt_loc: Tensor, src_loc: Tensor) -> None:
        """Slot 0 takes the moves that pad the list."""
        moves = (tgt_loc != src_loc) & (tgt_loc != 0)
        self._paths["draft-moved"] += int(moves.sum())
        self._copy(pool, src_loc[moves], pool, tgt_loc[moves])

    def _copy_states(self, pool: Pool, src_indices: Tensor, dst_indices: Tensor) -> None:
        self._copy(pool, src_indices, pool, dst_indices)

    def _clear(self, pool: str, indices: Tensor) -> None:
        about = current_stream().name, tuple(indices.flatten().tolist())
        self._log.events.append(Zero(self._log.step, pool, *about, source=_caller()))

    def _copy(self, source: Pool, sources: Tensor, target: Pool, targets: Tensor) -> None:
        size, ends = (
            source.groups[0].page_slots,
            [one.flatten().tolist() for one in (sources, targets)],
        )
        for pool, slots in zip((source, target), ends, strict=True):
            if slots and not 0 <= min(slots) <= max(slots) < pool.num_blocks * size:
                message = f"a copy is given slots that the {pool.name} pool does not have"
                raise EngineCrash(message, Sources.caller() or "")
        is_paged = all(slots == _whole_pages(slots, size) for slots in ends)
        if is_paged:
            ends = [[slot // size for slot in slots[::size]] for slots in ends]
        if any(ends):
            head, unit = (self._log.step, target.name, current_stream().name), int(not is_paged)
            pages = tuple(ends[0]), tuple(ends[1])
            self._log.events.append(Copy(*head, source.name, *pages, unit, source=_caller()))


def _whole_pages(slots: list[int], size: int) -> list[int]:
    return [first - first % size + more for first in slots[::size] for more in range(size)]


def _caller() -> str | None:
    return Sources.caller() if Sources.is_on else None


def _host_pools(controller: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each of the host's pools with the device's pool that it mirrors."""
    for suffix in ("", "_draft"):
        host = getattr(controller, f"mem_pool_host{suffix}", None)
        if entries := getattr(host, "entries", None):
            yield from ((one.host_pool, one.device_pool) for one in entries)
        elif host:
            yield host, getattr(controller, f"mem_pool_device{suffix}")
