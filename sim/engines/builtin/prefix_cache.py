"""Prefix caching: which blocks get keys, and how long a new request's hit is."""

from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from sim.caches.groups import NULL_BLOCK, FullAttention, Group, Mamba, ceil_div, round_down
from sim.config.schema import Config
from sim.engines.builtin.pool import BlockPool
from sim.engines.builtin.sequence import Sequence
from sim.engines.layout import Layout
from sim.trace.tokens import ENDLESS, stable_hash


class Hit(NamedTuple):
    length: int
    blocks: list[list[int]]
    """Each group has a list, with nulls where the group needs no history."""


class PrefixCache:
    def __init__(self, config: Config, layout: Layout, pool: BlockPool) -> None:
        self._config = config
        self._groups = layout.groups
        self._pool = pool
        self._unit = layout.scheduler_block_size
        self._hash_block_size = layout.hash_block_size
        self._hash_lookahead = config.hash_lookahead
        self._dropped = int(config.eagle_block_drop)
        self._extra = self._dropped if layout.policies.eagle_drop() else 0
        """A window matches so many blocks beyond its needs, since EAGLE drops a hit's last one."""
        self._keying = [
            (group.block_size, group.block_size - 1 + config.hash_lookahead, stable_hash(index))
            for index, group in enumerate(layout.groups)
        ]
        """Each group has its block size, the last position in column 0's key, and a salt."""
        self._cached = [
            (index, group)
            for index, group in enumerate(layout.groups)
            if config.prefix_caching and group.is_cacheable
        ]
        self.unwritten_states: set[int | None] = set()
        """Mamba blocks got these keys in this step. Mamba reads first, so a hit must wait."""
        # Groups of one specification are looked up together, full attention first.
        alike: dict[Group, list[int]] = {}
        for index, group in sorted(
            self._cached, key=lambda entry: not isinstance(entry[1], FullAttention)
        ):
            spec = replace(group, layers=1, caches=(), mla=False, state_bytes=0, token_bytes=0)
            alike.setdefault(spec, []).append(index)
        self._alike = list(alike.items())
        self._one_pass = len(alike) == 1 or (
            len(alike) == 2 and isinstance(self._alike[0][0], FullAttention)
        )

    def store(self, sequence: Sequence, upto: int) -> None:
        """Give keys to the blocks that lie wholly within the first `upto` tokens."""
        if len(self._groups) > 1:
            upto -= upto % self._unit
        hashable = sequence.known - self._hash_lookahead
        hashable = upto if upto < hashable else hashable
        unit = self._unit if len(self._groups) > 1 else self._hash_block_size
        next_keys = hashable - hashable % unit + unit
        sequence.next_keys = next_keys if self._cached else ENDLESS
        for index, group in self._cached:
            mark, stop = sequence.cached[index], hashable // group.block_size
            if stop > mark:
                sequence.cached[index] = stop
                if _window_of(group):
                    self._store_checkpoints(sequence, index, mark, stop)
                else:
                    self._register(sequence, index, mark, stop)
            if group.block_size > self._hash_block_size and isinstance(group, FullAttention):
                self._store_prompt_tail(sequence, index, upto)

    def forget(self, sequence: Sequence, start: int) -> None:
        """Take the keys from the blocks that reach beyond the first `start` tokens."""
        for index, group in self._cached:
            self._pool.unregister(sequence.tables[index][start // group.block_size :])

    def lookup(self, sequence: Sequence) -> Hit:
        """Return the longest prefix that every group can serve, and set the request's junction."""
        blocks: list[list[int]] = [[] for _ in self._groups]
        length = sequence.known - 1 if self._alike else 0
        longest = 0
        while True:
            limit = length
            for group, members in self._alike:
                find = self._find_window if _window_of(group) else self._find_run
                nulls, found = find(sequence, members, length)
                length = (nulls + len(found)) * group.block_size
                longest = max(longest, length)
                for place, index in enumerate(members):
                    blocks[index] = [NULL_BLOCK] * nulls + [*map(itemgetter(place), found)]
            if self._one_pass or length == limit:
                break
        for index, group in self._cached:
            del blocks[index][length // group.block_size :]
        sequence.junction = longest if longest > length else 0
        return Hit(length, blocks)

    def next_miss(self, sequence: Sequence, length: int) -> range | None:
        """Return a key without which no hit of this request can exceed `length`, or None."""
        for index, group in self._cached:
            if isinstance(group, FullAttention):
                column = length // group.block_size
                return self.keys(sequence, index, column, column + 1)[0]
        return None

    def must_wait(self, hit: Hit) -> bool:
        return any(
            self._pool.key_of(hit.blocks[index][-1]) in self.unwritten_states
            for index, group in self._cached
            if group.aligned and hit.length
        )

    def keys(self, sequence: Sequence, index: int, start: int, stop: int) -> list[range]:
        """Return the keys of columns `start` to `stop` in one group."""
        size, last, salt = self._keying[index]
        return sequence.keyed.prefix_ids(start * size + last, stop * size + last, size, salt)

    def _register(self, sequence: Sequence, index: int, start: int, stop: int) -> None:
        table, (size, last, salt) = sequence.tables[index], self._keying[index]
        if stop == start + 1:
            key = sequence.keyed.prefix_id(start * size + last, salt)
            self._pool.register(key, size, [table[start]])
            return
        for keys in self.keys(sequence, index, start, stop):
            self._pool.register(keys.start, size, table[start : start + len(keys)])
            start += len(keys)

    def _store_checkpoints(self, sequence: Sequence, index: int, start: int, stop: int) -> None:
        group, prompt = self._groups[index], sequence.request.prompt_length
        past_the_last = sequence.junction <= start * group.block_size >= prompt
        if past_the_last and self._config.retention_interval == 0:
            return
        for low, high in self._retained(sequence, group, start, stop):
            self._register(sequence, index, low, high)
        if group.aligned:
            self.unwritten_states.update(map(self._pool.key_of, sequence.tables[index][start:stop]))

    def _retained(
        self, sequence: Sequence, group: Group, start: int, stop: int
    ) -> list[tuple[int, int]]:
        """Sliding and Mamba groups keep only the window before each checkpoint."""
        size, interval = group.block_size, self._config.retention_interval
        reach = _window_blocks(group) + self._extra
        checkpoints = {
            round_down(position, self._unit) // size
            for position in (sequence.request.prompt_length - 1, sequence.junction)
        }
        if self._extra:  # The prompt may be sent again or extended, and either hit loses a block.
            prompt = sequence.request.prompt_length
            checkpoints = {max(1, (prompt - 1) // size), max(1, prompt // size)}
        if interval != 0:
            every = (interval or self._unit) // size
            if every <= reach or (interval is None and isinstance(group, Mamba)):
                return [(start, stop)]
            first = round_down(max(0, start - self._extra), every) + every + self._extra
            checkpoints.update(range(first, stop + reach, every))
        retained = []
        for checkpoint in sorted(checkpoints):
            if columns := range(max(start, checkpoint - reach), min(stop, checkpoint)):
                retained.append((columns.start, columns.stop))
                start = columns.stop
        return retained

    def _store_prompt_tail(self, sequence: Sequence, index: int, upto: int) -> None:
        """No lookup asks for this key, but it sends the block to the tail of the free queue."""
        end = round_down(sequence.request.prompt_length - 1, self._hash_block_size)
        size, _, salt = self._keying[index]
        column, inside = divmod(end, size)
        if inside and end <= upto and self._pool.key_of(sequence.tables[index][column]) is None:
            key = sequence.keyed.prefix_id(end - 1 + self._hash_lookahead, salt)
            self._pool.register(key, 1, [sequence.tables[index][column]])

    def _cached_run(
        self, sequence: Sequence, members: list[int], start: int, stop: int
    ) -> list[tuple[int, ...]]:
        """Return each member's blocks from column `start` on, while all members have one."""
        runs = [self._pool.find(self.keys(sequence, index, start, stop)) for index in members]
        return list(zip(*runs, strict=False))

    def _find_run(
        self, sequence: Sequence, members: list[int], limit: int
    ) -> tuple[int, list[tuple[int, ...]]]:
        """Full attention needs every block; chunked-local attention, those of the last chunk."""
        group = self._groups[members[0]]
        size = group.block_size
        nulls = round_down(limit, group.chunk) // size if group.chunk else 0
        found = self._cached_run(sequence, members, nulls, limit // size)
        usable = max(0, len(found) - self._dropped)
        return nulls, found[: round_down(usable, self._unit // size)]

    def _find_window(
        self, sequence: Sequence, members: list[int], limit: int
    ) -> tuple[int, list[tuple[int, ...]]]:
        group = self._groups[members[0]]
        per_unit = self._unit // group.block_size
        stop = limit // self._unit * per_unit
        # vLLM wants a block even for a window of 1.
        reach = max(1, _window_blocks(group) + self._extra)
        while True:
            start = max(0, stop - reach)
            found = self._cached_run(sequence, members, start, stop)
            if len(found) == stop - start:
                return start, found[: len(found) - self._dropped]
            # Every window that ends beyond the missing column, and before `stop`, contains it.
            stop = round_down(start + len(found), per_unit)


def _window_of(group: Group) -> int:
    """A Mamba row needs the state one position back, so it is cached as a window of 2 would be."""
    return 2 if isinstance(group, Mamba) else group.window


def _window_blocks(group: Group) -> int:
    return ceil_div(_window_of(group) - 1, group.block_size)
