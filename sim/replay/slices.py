"""A slice is a short script that rebuilds some pages from the journal, and then reads them."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from sim.caches.groups import NULL_BLOCK
from sim.replay.journal import Arrival, Journal, Page
from sim.replay.script import Blank, Piece, Script, Store, Wipe
from sim.trace.events import Copy
from sim.trace.slots import renumbered

_Sent = dict[tuple[int, int], tuple[int, Page]]
"""For a source block and the `id` of what it held, it has the block in which that is laid."""


def rebuild(journal: Journal, pool: str, pages: Mapping[int, Page]) -> Script:
    """Return a script that leaves these pages. What a copy brought is written and copied again."""
    builder = _Builder(journal)
    builder.used[pool].update(pages)
    return builder.lay(pool, pages)


class _Builder:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.used: dict[str, set[int]] = defaultdict(lambda: {NULL_BLOCK})
        self._spare = 0

    def lay(self, pool: str, pages: Mapping[int, Page]) -> Script:
        """Order matters only within a page, so one action takes an entry from every page."""
        senders: dict[str, _Sent] = defaultdict(dict)
        stores: dict[tuple[int, int], Store] = {}
        wipes: dict[tuple[int, Blank], list[int]] = defaultdict(list)
        copies: dict[tuple[int, int, int, str], list[Copy]] = defaultdict(list)
        for block, page in pages.items():
            entries = self._journal.pruned(pool, page) if len(page) > 1 else page
            for depth, entry in enumerate(entries):
                if isinstance(entry, Piece):
                    store = stores.setdefault((depth, entry.group), Store(pool, []))
                    store.pieces.append(entry._replace(block=block))
                elif isinstance(entry, Blank):
                    wipes[depth, entry].append(block)
                else:
                    copy = self._copy(entry, block, senders[entry.copy.source_pool])
                    copies[depth, copy.group, copy.unit, copy.source_pool].append(copy)
        layers: list[tuple[int, Store | Wipe | Copy]] = [(k[0], one) for k, one in stores.items()]
        layers += [(depth, Wipe(pool, blocks, blank)) for (depth, blank), blocks in wipes.items()]
        layers += [(key[0], _joined(parts)) for key, parts in copies.items()]
        script: Script = []
        for name, sent in senders.items():
            script += self.lay(name, dict(sent.values()))
        return script + [action for _, action in sorted(layers, key=lambda layer: layer[0])]

    def _copy(self, arrival: Arrival, block: int, to_lay: _Sent) -> Copy:
        """Return the copy that brings the arrival to `block`, and note what it needs laid first."""
        copy, pool, placed = arrival.copy, arrival.copy.source_pool, {}
        for source, page in arrival.sent.items():
            if (source, id(page)) not in to_lay:
                to_lay[source, id(page)] = self._free(pool, source), page
            placed[source], _ = to_lay[source, id(page)]
        theirs, ours = (self._journal.pools[name].groups[copy.group] for name in (pool, copy.pool))
        return replace(
            copy,
            sources=renumbered(copy.sources, copy.unit, theirs, placed.__getitem__),
            destinations=renumbered(copy.destinations, copy.unit, ours, lambda _: block),
        )

    def _free(self, pool: str, block: int) -> int:
        """Return the block itself, unless the slice needs it for what it held at another time."""
        while block in self.used[pool]:
            block = self._spare = self._spare + 1
        self.used[pool].add(block)
        return block


def _joined(parts: list[Copy]) -> Copy:
    return replace(
        parts[0],
        sources=tuple(page for part in parts for page in part.sources),
        destinations=tuple(page for part in parts for page in part.destinations),
    )
