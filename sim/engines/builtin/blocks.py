"""The block manager: it keeps every group's table long enough for the rows scheduled."""

from collections import deque
from collections.abc import Container
from itertools import chain
from typing import NamedTuple

from sim.caches.groups import NULL_BLOCK, Group, Ring
from sim.config.schema import Config
from sim.engines.builtin import mamba
from sim.engines.builtin.pool import BlockPool
from sim.engines.builtin.prefix_cache import Hit, PrefixCache
from sim.engines.builtin.sequence import Sequence
from sim.engines.layout import Layout
from sim.engines.step import Drop, NewBlocks, Step
from sim.trace.tokens import ENDLESS


class Shortage(NamedTuple):
    """Until `key` is cached, this request cannot be admitted with fewer than `blocks` free."""

    sequence: Sequence
    key: range
    blocks: int


class BlockManager:
    def __init__(self, config: Config, layout: Layout) -> None:
        self.pool = BlockPool(layout.num_blocks)
        self.cache = PrefixCache(config, layout, self.pool)
        self._config = config
        self._layout = layout
        self._max_model_len = config.max_model_len
        self._groups = list(enumerate(layout.groups))
        self._dropping = [(index, group) for index, group in self._groups if group.frees_early]
        self._window_count = layout.policies.window_count
        self._load_ahead, self._first_ahead, self._later_ahead = (
            layout.policies.lookahead(phase, config.lookahead_slots)
            for phase in ("load", "first", "later")
        )
        self._plenty = len(layout.groups) * (1 + self._later_ahead)
        """No row needs more blocks than this for each of its tokens."""
        self._to_zero: list[list[int]] = [[] for _ in layout.groups]
        self._shortage: Shortage | None = None
        self._deferred: deque[tuple[int, list[int]]] = deque()

    def allocate_slots(self, sequence: Sequence, tokens: int, step: Step) -> bool:
        """Make room for a running request's next row, and cache the blocks that it completes."""
        if not self.update_tables(sequence, tokens, step):
            return False
        self.cache_blocks(sequence, min(sequence.computed + tokens, sequence.known))
        return True

    def update_tables(self, sequence: Sequence, tokens: int, step: Step) -> bool:
        """Return False if the pool has no room for the row. Dead blocks go even then."""
        if self._dropping:
            settled = self._window_count(sequence.computed, sequence.in_flight)
            if settled >= sequence.next_drop:
                self._drop_dead_blocks(sequence, settled, step)
        end = sequence.computed + tokens
        if end > sequence.capacity:
            free = self.pool.num_free
            if free < tokens * self._plenty and self._missing(sequence, end) > free:
                return False
            self._take(sequence, end, self._later_ahead, self._layout.zeroed, step)
        return True

    def cache_blocks(self, sequence: Sequence, upto: int) -> None:
        if upto >= sequence.next_keys:
            self.cache.store(sequence, upto)

    def admission_demand(self, sequence: Sequence, tokens: int, hit: Hit) -> int:
        """Return how many blocks must be free to admit a request with a first row of `tokens`."""
        for_row = for_prompt = 0
        for (_, group), blocks in zip(self._groups, hit.blocks, strict=True):
            dead = _dead_blocks(group, hit.length)
            settled = max(dead, len(blocks))
            row = max(
                0, self._table_length(group, hit.length + tokens, self._first_ahead) - settled
            )
            prompt = max(0, self._most_held(group, sequence.known) - settled)
            if group.aligned:
                row = prompt = 1 + group.speculative_blocks
            revived = self.pool.count_free(blocks[dead:])
            for_row += row + revived
            for_prompt += prompt + revived
        return max(for_row, for_prompt) if self._config.reserve_full_isl else for_row

    def note_shortage(self, sequence: Sequence, hit: Hit) -> None:
        """Remember a failed admission, so that it is not tried again in every step."""
        longest = max(hit.length, sequence.junction)
        key = self.cache.next_miss(sequence, longest)
        if key is not None and self._config.reserve_full_isl and not self._layout.transfers:
            blocks = sum(
                max(0, self._most_held(group, sequence.known) - longest // group.block_size)
                for _, group in self._groups
                if group.is_attention
            )
            self._shortage = Shortage(sequence, key, blocks)

    def is_still_short(self, sequence: Sequence) -> bool:
        short, pool = self._shortage, self.pool
        if short is None or short.sequence is not sequence:
            return False
        return short.blocks > pool.num_free and not pool.find([short.key])

    def admit(self, sequence: Sequence, tokens: int, hit: Hit, step: Step) -> None:
        self._open_tables(sequence, hit, hit.length, step)
        self._take(sequence, hit.length + tokens, self._first_ahead, self._layout.zeroed, step)
        self.cache.store(sequence, min(hit.length + tokens, sequence.known))

    def load_demand(self, sequence: Sequence, hit: Hit, upto: int) -> int:
        """Return how many blocks must be free to load a request's first `upto` tokens."""
        demand = 0
        for (_, group), blocks in zip(self._groups, hit.blocks, strict=True):
            dead = _dead_blocks(group, upto)
            new = self._table_length(group, upto, self._load_ahead) - max(dead, len(blocks))
            demand += max(0, new) + self.pool.count_free(blocks[dead:])
        return max(demand, self.admission_demand(sequence, 1, hit))

    def reserve(self, sequence: Sequence, hit: Hit, upto: int, zeroed: bool, step: Step) -> None:
        """Give a request the tables that it would have after computing `upto` tokens."""
        self._open_tables(sequence, hit, upto, step)
        self._take(sequence, upto, self._load_ahead, self._layout.zeroed if zeroed else (), step)

    def free(self, sequence: Sequence, last_batch: int) -> None:
        """Release a request's tables. With deferred frees, that may wait for `last_batch`."""
        if self._layout.defers_frees and sequence.in_flight:
            self._deferred.append((last_batch, [*chain.from_iterable(sequence.tables)]))
        else:
            for table in sequence.tables:
                self.pool.release(table)
        sequence.tables = []

    def has_deferred(self) -> bool:
        return bool(self._deferred)

    def release_deferred(self, delivered: int) -> None:
        while self._deferred and self._deferred[0][0] <= delivered:
            self.pool.release(self._deferred.popleft()[1])

    def pages_to_zero(self) -> list[int]:
        """Return the blocks taken since the last call that must be zeroed, group by group."""
        pages: list[int] = []
        for taken in self._to_zero:
            pages += taken
            taken.clear()
        if self._layout.transfers:
            # A victim's new blocks are free again, and nothing would keep a load from them.
            return list(filter(self.pool.references, pages))
        return pages

    def _missing(self, sequence: Sequence, end: int) -> int:
        missing = 0
        for index, group in self._groups:
            short = self._table_length(group, end, self._later_ahead) - len(sequence.tables[index])
            if short > 0:
                missing += 1 if group.aligned else short
        return missing

    def _table_length(self, group: Group, end: int, lookahead: int) -> int:
        """Return the columns that a row ending at `end` needs."""
        if not group.aligned:
            end = min(end + lookahead, self._max_model_len)
        return group.blocks_for(end)

    def _most_held(self, group: Group, tokens: int) -> int:
        """Return the most blocks that a group holds at once while it computes `tokens`."""
        config = self._config
        in_flight = config.max_num_batched_tokens * (2 if config.async_scheduling else 1)
        return min(group.blocks_for(tokens), group.most_blocks(in_flight, config.max_model_len))

    def _open_tables(self, sequence: Sequence, hit: Hit, position: int, step: Step) -> None:
        """Start the tables with those blocks of the hit that a row at `position` can need."""
        sequence.dropped = [_dead_blocks(group, position) for _, group in self._groups]
        sequence.tables, sequence.next_keys = [], 0
        sequence.next_drop = 0 if self._dropping else ENDLESS
        for index, (dead, blocks) in enumerate(zip(sequence.dropped, hit.blocks, strict=True)):
            self.pool.touch(blocks[dead:])
            sequence.tables.append([NULL_BLOCK] * dead + blocks[dead:])
            if blocks:
                step.new_blocks.append(
                    NewBlocks(sequence.request, index, 0, sequence.tables[index][:])
                )
        sequence.cached = [len(table) for table in sequence.tables]

    def _take(
        self, sequence: Sequence, end: int, lookahead: int, zeroed: Container[int], step: Step
    ) -> None:
        """Lengthen the tables for a row that ends at `end`, and note how far they then reach."""
        capacity, reach = ENDLESS, min(end + lookahead, self._max_model_len)
        for index, group in self._groups:
            table = sequence.tables[index]
            column, length = len(table), group.blocks_for(end if group.aligned else reach)
            if length > column:
                if group.aligned:
                    blocks = mamba.extend_table(self.pool, sequence, index, group, length, step)
                    column = len(table)
                else:
                    blocks = self.pool.take(length - column)
                step.new_blocks.append(NewBlocks(sequence.request, index, column, blocks))
                table += blocks
                if index in zeroed:
                    self._to_zero[index] += blocks
            slots = (len(table) - group.speculative_blocks) * group.block_size
            if not group.aligned:
                is_whole = slots >= self._max_model_len or isinstance(group, Ring)
                slots = ENDLESS if is_whole else slots - self._later_ahead
            if slots < capacity:
                capacity = slots
        sequence.capacity = capacity

    def _drop_dead_blocks(self, sequence: Sequence, settled: int, step: Step) -> None:
        next_drop = ENDLESS
        for index, group in self._dropping:
            table, start = sequence.tables[index], sequence.dropped[index]
            stop = min(group.first_needed(settled) // group.block_size, len(table))
            if stop > start:
                self.pool.release(table[start:stop])
                table[start:stop] = [NULL_BLOCK] * (stop - start)
                sequence.dropped[index] = stop
                step.drops.append(Drop(sequence.request, index, start, stop))
            next_drop = min(next_drop, group.outgrown_at(sequence.dropped[index] + 1) or ENDLESS)
        sequence.next_drop = next_drop


def _dead_blocks(group: Group, position: int) -> int:
    """Return how many leading columns no row from `position` on can need."""
    return group.first_needed(position) // group.block_size if group.frees_early else 0
