"""The generator's part for what only the built-in engine has: transfers, chores and identity.

Each is rare, unless the design names a policy that acts only through it.
"""

from collections.abc import Sequence
from math import lcm
from typing import Any

from sim.search.choices import Choices
from sim.search.room import prompt_length
from sim.search.space import Space
from sim.trace.events import HOST, PREFILL

Table = dict[str, Any]

_NAMES = (None, "x", "y")
"""Adapters and salts share them, so that a key which mixes the two up collides."""
_MEDIA_IDS = tuple(f"{number:x}" for number in (1, 2, 1 + (1 << 16), 1 + (1 << 32), 1 + (1 << 64)))
"""They agree in ever more of their low bits."""
_OF_TRANSFERS = (
    *("load_zeroing", "load_order", "release_in_flight", "release_in_transfer", "completions"),
    *("load_status", "load_keys", "connector_table", "remote_pages"),
)


def _wanted(choose: Choices, space: Space, twelfths: int, *keys: str) -> bool:
    return choose.odds(10 if space.tests(*keys) else twelfths, 12)


def draw_transfer(choose: Choices, space: Space, config: Table) -> Table | None:
    """Host memory needs prefix caching, so this may switch that on in `config`."""
    whole = space.pinned.get("transfer")
    source = space.pinned.get("transfer.source", isinstance(whole, dict) and whole.get("source"))
    free = space.wide and "transfer" not in space.pinned
    if not source and not (free and _wanted(choose, space, 3, *_OF_TRANSFERS)):
        return None
    caching = space.pinned.get("config.prefix_caching", True)
    source = source or choose.pick((PREFILL, HOST) if caching else (PREFILL,))
    transfer: Table = {"source": source, "latency": [1, choose.pick((1, 2, 3, 6))]}
    if choose.odds(1, 3):
        transfer["failure_share"] = 0.4
    if source == HOST:
        config["prefix_caching"] = True
        transfer |= {"num_blocks": choose.between(2, 12)} if choose.odds(1, 4) else {}
        return transfer
    if choose.odds(1, 2):
        transfer["remote_share"] = 0.6
    if choose.odds(1, 3) and (sizes := _other_block_sizes(space)):
        transfer["block_size"] = choose.pick(sizes)
    return transfer


def _other_block_sizes(space: Space) -> Sequence[int]:
    """A user's groups may have states or kernel blocks that only a multiple of their size holds."""
    groups = space.pinned.get("config.groups")
    if not isinstance(groups, list):
        return 2, 4, 8, 16, 3
    sizes = [one.get("block_size") for one in groups if isinstance(one, dict)]
    given = [size for size in sizes if isinstance(size, int)]
    return [2 * lcm(*given)] if given else []


def draw_worker(choose: Choices, space: Space) -> Table:
    """Memory is never uninitialised: no design that loads whole pages unzeroed is sound on it."""
    chores = (
        ("cascade", True, ("common_prefix",)),
        ("dummy_steps", True, ("dummy_slot",)),
        ("warm_up", choose.pick(("nan", 0.001)), ("warm_up_scrub", "scale_calibration")),
    )
    return {name: value for name, value, keys in chores if _wanted(choose, space, 1, *keys)}


def draw_drafter(choose: Choices, config: Table) -> None:
    """Its cache is sound only under lookahead hashes, so those stay on."""
    speculative = config.get("speculative", {})
    if speculative.get("method") != "eagle":
        return
    if choose.odds(1, 3):
        speculative["span"] = speculative["k"] + 1
    full = [group for group in config.get("groups", ()) if group["kind"] == "full"]
    if full and choose.odds(1, 3):
        full[-1]["drafter"] = True


def draw_identities(choose: Choices, space: Space, requests: list[Table]) -> None:
    named, illustrated = (
        _wanted(choose, space, 2, "cache_key"),
        _wanted(choose, space, 1, "media_key"),
    )
    versioned = choose.odds(4 if space.tests("cache_key") else 1, 12)
    start, count = choose.between(0, 4), choose.between(1, 6)
    for request in requests:
        identity: Table = {}
        if named:
            identity |= {"adapter": choose.pick(_NAMES), "salt": choose.pick(_NAMES)}
        if versioned:
            identity["weights"] = choose.between(0, 1)
        if illustrated and start + count <= prompt_length(request):
            identity["media"] = [{"start": start, "count": count, "id": choose.pick(_MEDIA_IDS)}]
        request |= {name: value for name, value in identity.items() if value}
