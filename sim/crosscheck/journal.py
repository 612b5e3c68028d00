"""For each page, the writes that still show in it. From these, any read can be replayed alone."""

from collections import defaultdict
from collections.abc import Iterable

from sim.crosscheck.script import Piece, Script, Store, Wipe
from sim.crosscheck.shapes import Shapes

PRUNE_ABOVE = 12


class Journal:
    def __init__(self, shapes: Shapes) -> None:
        self._sizes = [group.page_slots for group in shapes.groups]
        self._page_bytes = shapes.page_bytes
        self.pages: dict[int, list[Piece]] = {}
        """Oldest first."""
        self.wiped: dict[int, list[Piece]] = {}
        """What a page held when it was zeroed, so that a slice tests the zeroing too."""

    def write(self, piece: Piece) -> None:
        block, size = piece.block, self._sizes[piece.group]
        page = self.pages.setdefault(block, [])
        if page and piece.start % size:
            last = page[-1]
            alike = last[:2] == piece[:2] and last.codecs is piece.codecs
            if alike and last.stop == piece.start <= min(last.rejected_from, piece.rejected_from):
                piece = Piece(*piece[:3], page.pop().start, *piece[4:])
        if piece.stop - piece.start == size:
            page.clear()
            self.wiped.pop(block, None)
        page.append(piece)
        if len(page) > PRUNE_ABOVE:
            page[:] = self._showing(page)

    def wipe(self, blocks: list[int]) -> None:
        for block in blocks:
            if page := self.pages.pop(block, None):
                self.wiped[block] = page

    def copy(self, source: int, destination: int) -> None:
        pieces = self.pages.get(source, [])
        self.pages[destination] = [piece._replace(block=destination) for piece in pieces]
        self.wiped.pop(destination, None)

    def rebuild(self, blocks: list[int]) -> Script:
        """A script that leaves these pages as they are now."""
        blocks = list(dict.fromkeys(blocks))
        wiped = [block for block in blocks if block in self.wiped]
        script = self._stores(self.wiped[block] for block in wiped)
        if wiped:
            script.append(Wipe(wiped))
        return script + self._stores(self.pages.get(block, []) for block in blocks)

    def _stores(self, pages: Iterable[list[Piece]]) -> Script:
        """Order matters only within a page, so one launch takes a piece from every page."""
        launches: dict[tuple[int, int], list[Piece]] = defaultdict(list)
        for page in pages:
            for depth, piece in enumerate(self._showing(page) if len(page) > 1 else page):
                launches[depth, piece.group].append(piece)
        return [Store(launches[key]) for key in sorted(launches)]

    def _showing(self, page: list[Piece]) -> list[Piece]:
        """Those pieces that later ones have not covered completely."""
        showing = []
        gaps = [(0, self._page_bytes)]
        for piece in reversed(page):
            size = self._sizes[piece.group]
            low = piece.start % size * self._page_bytes // size
            high = low + (piece.stop - piece.start) * self._page_bytes // size
            if any(start < high and low < stop for start, stop in gaps):
                showing.append(piece)
                halves = [((a, min(b, low)), (max(a, high), b)) for a, b in gaps]
                gaps = [(a, b) for pair in halves for a, b in pair if a < b]
        return showing[::-1]
