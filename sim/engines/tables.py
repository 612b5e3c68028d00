"""The running requests' block tables: from a Step's changes to whole tables, and back."""

from collections import Counter
from itertools import groupby, zip_longest

from sim.caches.groups import NULL_BLOCK
from sim.engines.step import Drop, NewBlocks, Step
from sim.trace.request import Request


class Tables:
    def __init__(self, num_groups: int) -> None:
        self._num_groups = num_groups
        self.of: dict[Request, list[list[int]]] = {}
        """They are in the order of admission."""
        self._references: Counter[int] = Counter()

    @property
    def blocks_in_use(self) -> int:
        return len(self._references)

    def holds(self, block: int) -> bool:
        return block in self._references

    def open(self, request: Request) -> None:
        self.of[request] = [[] for _ in range(self._num_groups)]

    def close(self, requests: list[Request]) -> None:
        for request in requests:
            for table in self.of.pop(request, ()):
                self._forget(table)

    def follow(self, step: Step) -> None:
        """Apply what a step does before its batch runs."""
        self.close(step.aborted + step.preempted)
        for row in step.rows:
            if row.admitted:
                self.open(row.request)
        for drop in step.drops:
            length = len(self.of[drop.request][drop.group][drop.start : drop.stop])
            self._put(drop.request, drop.group, drop.start, [NULL_BLOCK] * length)
        for new in step.new_blocks:
            self._put(new.request, new.group, new.column, new.blocks)

    def replace(self, step: Step, request: Request, group: int, table: list[int]) -> None:
        """Make a table equal to `table`, and note in `step` what changed."""
        old = self.of[request][group]
        if table[: len(old)] == old:
            self.edit(step, request, group, len(old), table[len(old) :])
            return
        pairs = enumerate(zip_longest(old, table, fillvalue=NULL_BLOCK))
        changed = [
            (column, new) for column, (was, new) in pairs if was != new or column >= len(old)
        ]
        for _, run in groupby(enumerate(changed), key=lambda entry: entry[1][0] - entry[0]):
            entries = [entry for _, entry in run]
            self.edit(step, request, group, entries[0][0], [block for _, block in entries])

    def edit(
        self, step: Step, request: Request, group: int, column: int, blocks: list[int]
    ) -> None:
        """Put `blocks` into a table from `column` on, and note that in `step`."""
        table, stop = self.of[request][group], column + len(blocks)
        if any(table[column:stop]):
            step.drops.append(Drop(request, group, column, min(stop, len(table))))
        if any(blocks) or stop > len(table):
            step.new_blocks.append(NewBlocks(request, group, column, blocks))
        self._put(request, group, column, blocks)

    def _put(self, request: Request, group: int, column: int, blocks: list[int]) -> None:
        table = self.of[request][group]
        self._forget(table[column : column + len(blocks)])
        table += [NULL_BLOCK] * (column - len(table))
        table[column : column + len(blocks)] = blocks
        self._references.update(filter(None, blocks))

    def _forget(self, blocks: list[int]) -> None:
        for block in filter(None, blocks):
            self._references[block] -= 1
            if not self._references[block]:
                self._references.pop(block)
