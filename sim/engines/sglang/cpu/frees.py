"""Note which line of SGLang frees each page, so that a wrong free can be blamed on it."""

from typing import Any
from unittest.mock import patch

from sim.engines.device.sources import Sources
from sim.engines.sglang.cpu.pools import DevicePool, Pools

_PASSING_ON = "free", "_free"
"""Functions whose names begin like this only hand their caller's slots to the allocator."""


class Frees:
    """Each of the allocator's methods takes slots of the request-to-token table."""

    def __init__(self, pools: Pools, allocator: Any) -> None:
        self._is_inside = False
        full, window = pools.paged[:1], pools.paged[1:]
        for name, freed in {"free": pools.paged, "free_full": full, "free_swa": window}.items():
            self._wrap(allocator, name, freed)
            self._wrap(allocator, f"{name}_segment", freed)
        self._wrap(allocator, "free_group_end", [])  # It carries out frees that are noted already.
        if pools.states:
            self._wrap(pools.states.allocator, "free", [pools.states])

    def _wrap(self, allocator: Any, method: str, pools: list[DevicePool]) -> None:
        def noted(*arguments: Any, **options: Any) -> Any:
            if not self._is_inside and arguments and (source := Sources.caller(_PASSING_ON)):
                for pool in pools:
                    pages = pool.translated(arguments[0].numpy().ravel()) // pool.page_size
                    pool.freed_at |= dict.fromkeys(pages.tolist(), source)
            with patch.object(self, "_is_inside", True):
                return free(*arguments, **options)

        if hasattr(allocator, method):
            free = getattr(allocator, method)
            setattr(allocator, method, noted)
