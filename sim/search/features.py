"""Draw what only the built-in engine has: transfers, worker options, a drafter and identities.

Each is rare, unless the design names a policy that acts only through it.
"""

from collections.abc import Sequence
from math import lcm

from sim.search.choices import Choices
from sim.search.designs import aims_at
from sim.search.room import prompt_length
from sim.search.space import Document, Space
from sim.trace.events import HOST, PREFILL

_NAMES = (None, "x", "y")
"""Adapters and salts share these names, so that a key which mixes the two up collides."""
_MEDIA_IDS = tuple(f"{number:x}" for number in (1, 2, 1 + (1 << 16), 1 + (1 << 32), 1 + (1 << 64)))
"""These hashes agree in ever more of their low bits."""


def _wanted(choose: Choices, space: Space, twelfths: int, feature: str) -> bool:
    return choose.odds(10 if aims_at(space.pinned, feature) else twelfths, 12)


def draw_transfer(choose: Choices, space: Space, config: Document) -> Document | None:
    """Host memory needs prefix caching, so this may switch that on in `config`."""
    whole = space.pinned.get("transfer")
    source = space.pinned.get("transfer.source", isinstance(whole, dict) and whole.get("source"))
    free = space.wide and "transfer" not in space.pinned
    if not source and not (free and _wanted(choose, space, 3, "transfer")):
        return None
    caching = space.pinned.get("config.prefix_caching", True)
    source = source or choose.pick((PREFILL, HOST) if caching else (PREFILL,))
    transfer: Document = {"source": source, "latency": [1, choose.pick((1, 2, 3, 6))]}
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


def draw_worker(choose: Choices, space: Space) -> Document:
    """Memory is never uninitialised: no design that loads whole pages unzeroed is sound on it."""
    options = {"cascade": True, "dummy_steps": True, "warm_up": choose.pick(("nan", 0.001))}
    return {name: value for name, value in options.items() if _wanted(choose, space, 1, name)}


def draw_drafter(choose: Choices, config: Document) -> None:
    """A drafter's cache is sound only under lookahead hashes, so those stay on."""
    speculative = config.get("speculative", {})
    if speculative.get("method") != "eagle":
        return
    if choose.odds(1, 3):
        speculative["span"] = speculative["k"] + 1
    full = [group for group in config.get("groups", ()) if group["kind"] == "full"]
    if full and choose.odds(1, 3):
        full[-1]["drafter"] = True


def draw_identities(choose: Choices, space: Space, requests: list[Document]) -> None:
    named = _wanted(choose, space, 2, "identity")
    has_media = _wanted(choose, space, 1, "media")
    versioned = choose.odds(4 if aims_at(space.pinned, "identity") else 1, 12)
    start, count = choose.between(0, 4), choose.between(1, 6)
    for request in requests:
        identity: Document = {}
        if named:
            identity |= {"adapter": choose.pick(_NAMES), "salt": choose.pick(_NAMES)}
        if versioned:
            identity["weights"] = choose.between(0, 1)
        if has_media and start + count <= prompt_length(request):
            identity["media"] = [{"start": start, "count": count, "id": choose.pick(_MEDIA_IDS)}]
        request |= {name: value for name, value in identity.items() if value}
