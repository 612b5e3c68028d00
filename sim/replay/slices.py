"""From pages of the journal to a script that leaves the same bytes in them."""

from collections import defaultdict
from collections.abc import Mapping

from sim.caches.groups import NULL_BLOCK
from sim.replay.journal import Arrival, Journal, Page
from sim.replay.script import Blank, Move, Piece, Script, Store, Wipe
from sim.trace.ops import PADDING


def rebuild(journal: Journal, pool: str, pages: Mapping[int, Page]) -> Script:
    """What came from another pool is written there, and moved again."""
    builder = _Builder(journal)
    builder.used[pool].update(pages)
    return builder.lay(pool, pages)


class _Builder:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.used: dict[str, set[int]] = defaultdict(lambda: {NULL_BLOCK})
        self._spare = 0
        self._placed: dict[tuple[str, int, int], int] = {}

    def lay(self, pool: str, pages: Mapping[int, Page]) -> Script:
        """Order matters only within a page, so one launch takes an entry from every page."""
        senders: dict[str, dict[int, Page]] = defaultdict(dict)
        stores: dict[tuple[int, int], Store] = {}
        wipes: dict[tuple[int, Blank], Wipe] = {}
        moves: dict[tuple[int, int, int, str], Move] = {}
        for block, page in pages.items():
            entries = self._journal.showing(pool, page) if len(page) > 1 else page
            for depth, entry in enumerate(entries):
                if isinstance(entry, Piece):
                    store = stores.setdefault((depth, entry.group), Store([], pool))
                    store.pieces.append(
                        entry if entry.block == block else entry._replace(block=block)
                    )
                elif isinstance(entry, Blank):
                    wipes.setdefault((depth, entry), Wipe([], pool, entry)).blocks.append(block)
                else:
                    route = entry.group, entry.unit, entry.source_pool
                    move = moves.setdefault((depth, *route), Move(*route, pool, [], []))
                    first = block * self._journal.per_block(pool, *route[:2]) + entry.first
                    move.destinations.extend(range(first, first + len(entry.sources)))
                    move.sources.extend(self._sources(entry, senders[entry.source_pool]))
        script = [action for name, sent in senders.items() for action in self.lay(name, sent)]
        layers: list[tuple[int, Store | Wipe | Move]] = []
        for launches in (stores, wipes, moves):
            layers += [(key[0], action) for key, action in launches.items()]
        return script + [action for _, action in sorted(layers, key=lambda layer: layer[0])]

    def _sources(self, arrival: Arrival, to_lay: dict[int, Page]) -> list[int]:
        pool = arrival.source_pool
        per_block = self._journal.per_block(pool, arrival.group, arrival.unit)
        shifts = {}
        for block, page in arrival.sent.items():
            key = pool, block, id(page)
            if key not in self._placed:
                self._placed[key] = self._free(pool, block)
            to_lay[self._placed[key]] = page
            shifts[block] = (self._placed[key] - block) * per_block
        return [n if n == PADDING else n + shifts[n // per_block] for n in arrival.sources]

    def _free(self, pool: str, block: int) -> int:
        """The block itself, unless the slice already needs it for what it held at another time."""
        while block in self.used[pool]:
            block = self._spare = self._spare + 1
        self.used[pool].add(block)
        return block
