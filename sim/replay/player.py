"""The player runs a whole script on new pools, which are only as large as the script needs."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from sim.caches.groups import NULL_BLOCK, Blocks
from sim.replay.launcher import Launcher
from sim.replay.outcome import Outcome
from sim.replay.script import Action, Probe, Script, Store, Wipe
from sim.replay.shapes import PoolShapes
from sim.replay.stream import Stream
from sim.trace.events import Copy, Read
from sim.trace.slots import renumbered

MAX_POOL_BYTES = 2 << 30


def play(
    script: Script, shapes: PoolShapes, launcher: Launcher, seed: int
) -> list[tuple[Probe, Outcome]]:
    """Return the outcome of each read. Blocks keep their ids, unless that would take gigabytes."""
    used: dict[str, set[int]] = defaultdict(lambda: {NULL_BLOCK})

    def note(pool: str, block: int) -> int:
        used[pool].add(block)
        return block

    for action in script:
        _with_blocks(action, shapes, note)
    sizes = {pool: max(blocks) + 1 for pool, blocks in used.items()}
    if any(size * shapes[pool].page_bytes > MAX_POOL_BYTES for pool, size in sizes.items()):
        ranks = {pool: {old: new for new, old in enumerate(sorted(used[pool]))} for pool in used}
        script = [_with_blocks(one, shapes, lambda pool, old: ranks[pool][old]) for one in script]
        sizes = {pool: len(blocks) for pool, blocks in used.items()}
    outcomes: list[tuple[Probe, Outcome]] = []
    stream = Stream(shapes, sizes, launcher, seed, lambda *pair: outcomes.append(pair))
    for action in script:
        stream.add(action)
    stream.flush()
    return outcomes


def _with_blocks(action: Action, shapes: PoolShapes, new: Callable[[str, int], int]) -> Action:
    """Return the action with each block of each pool replaced by what `new` makes of it."""

    def pages(event: Read | Copy, pool: str, old: Blocks) -> Blocks:
        return renumbered(old, event.unit, shapes[pool].groups[event.group], lambda b: new(pool, b))

    pool = action.pool
    if isinstance(action, Store):
        return Store(pool, [one._replace(block=new(pool, one.block)) for one in action.pieces])
    if isinstance(action, Wipe):
        return action._replace(blocks=[new(pool, block) for block in action.blocks])
    if isinstance(action, Copy):
        new(action.source_pool, NULL_BLOCK)  # That pool must exist, even for padding alone.
        sources = pages(action, action.source_pool, action.sources)
        return replace(
            action, sources=sources, destinations=pages(action, pool, action.destinations)
        )
    new(pool, NULL_BLOCK)
    read = action.read
    return action._replace(read=replace(read, blocks=pages(read, pool, read.blocks)))
