"""Keys filed by the range behave as keys filed one by one."""

from itertools import takewhile

from hypothesis import given

from sim.engines.builtin.cached_blocks import CachedBlocks
from tests.cases import randoms

BLOCKS = 24


@given(randoms)
def test_the_earliest_block_with_each_key_is_found(rng):
    cached, key_of = CachedBlocks(BLOCKS), {}  # In the order in which the keys were given.
    stride, span = rng.choice([1, 16, 100, 700]), rng.choice([4, 12, 40])
    column = 0
    for _ in range(120):
        if rng.random() < 0.3:
            for block in rng.sample(range(BLOCKS), rng.randint(1, 4)):
                cached.run_of[block] = None
                key_of.pop(block, None)
        else:
            column = column if rng.random() < 0.6 and column < span else rng.randrange(span)
            blocks = rng.sample(range(BLOCKS), rng.choice([1, 1, 1, 3, 9]))
            cached.add(500 + column * stride, stride, list(blocks))
            for block in blocks:
                key_of.pop(block, None)
                key_of[block] = 500 + column * stride
                column += 1
            key_of.pop(0, None)
        earliest = {key: block for block, key in reversed(key_of.items())}
        keys = range(500 + rng.randrange(span) * stride, 500 + (span + 9) * stride, stride)
        assert cached.find([keys[:2], keys[2:]]) == list(takewhile(bool, map(earliest.get, keys)))
        assert list(map(cached.key_of, range(BLOCKS))) == list(map(key_of.get, range(BLOCKS)))


def test_evicted_keys_are_let_go():
    cached = CachedBlocks(BLOCKS)
    cached.add(0, 16, [1])
    for request in range(5000):
        cached.add(request % 2 * request << 20, 16, [2, 3, 4])
    assert cached.find([range(1)]) == [1]
    assert len(cached._buckets) + sum(map(len, cached._later.values())) <= 5 * BLOCKS


def test_small_chunks_make_one_run_to_look_through():
    cached = CachedBlocks(201)
    for chunk in range(100):
        cached.add(4 * chunk, 2, [2 * chunk + 1, 2 * chunk + 2])
    assert cached.find([range(0, 500, 2)]) == list(range(1, 201))
    assert (len(cached._buckets), cached._later) == (1, {})


def test_a_lookup_does_not_go_through_the_blocks_of_equal_prompts():
    class Watched(list):
        looks = 0

        def __getitem__(self, block):
            self.looks += 1
            return super().__getitem__(block)

    cached = CachedBlocks(1000)
    cached.add(0, 16, [1, 2])
    for block in range(3, 998):
        cached.add(16, 16, [block])
    cached.add(16, 16, [998, 999])
    cached.run_of = Watched(cached.run_of)
    assert cached.find([range(0, 64, 16)]) == [1, 2, 999]
    assert cached.run_of.looks < 10
