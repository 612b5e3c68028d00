import pytest
import torch
from hypothesis import given, settings

from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_kernels.ring import RingBatch, compress_rows, write_rows
from kvsan_reference.codecs import DTYPES, round_trip
from kvsan_reference.ring import dense_compress, ring_step
from tests.cases import randoms

WIDTH = 10


def new_ring(place, capacity, dtype="bf16"):
    pool = torch.zeros(3, capacity * WIDTH * DTYPES[dtype].itemsize, dtype=torch.uint8)
    return Cache(pool.to(place), dtype, capacity, 1, WIDTH // 2)


@settings(max_examples=15)
@given(rng=randoms)
def test_rows_with_rollback_match_the_reference_ring(place, rng):
    torch.manual_seed(rng.randrange(1 << 30))
    capacity, ratio, dtype = rng.randint(1, 9), rng.randint(1, 5), rng.choice(list(DTYPES))
    cache = new_ring(place, capacity, dtype)
    mirror, starts = cache.pool.cpu().clone(), [0, 0, 0]
    for _ in range(4):
        blocks = rng.sample(range(3), rng.randint(1, 3))
        rows = [torch.randn(rng.choice([1, 2, 4, 11, 150]), WIDTH) for _ in blocks]
        batch = RingBatch.of(cache, blocks, [starts[b] for b in blocks], [*map(len, rows)], ratio)
        got = compress_rows(cache, batch, torch.cat(rows))
        write_rows(cache, batch, torch.cat(rows))
        due, ring = [], {"capacity": capacity, "ratio": ratio, "dtype": dtype}
        for block, keys in zip(blocks, rows, strict=True):
            due.append(ring_step(mirror[block], keys, starts[block], **ring))
            starts[block] += rng.randint(1, len(keys))
        torch.testing.assert_close(got.cpu().double(), torch.cat(due), rtol=0, atol=1e-6)
        assert torch.equal(cache.pool.cpu(), mirror)


def compress_row(cache, block, keys, start, ratio):
    return compress_rows(cache, RingBatch.of(cache, [block], [start], [len(keys)], ratio), keys)


def write_row(cache, block, keys, start):
    write_rows(cache, RingBatch.of(cache, [block], [start], [len(keys)], 1), keys)


@pytest.mark.parametrize(
    ("drafts", "capacity", "corrupt"),
    [(3, 4, True), (3, 5, True), (3, 6, False), (5, 7, True), (5, 8, False), (5, 16, False)],
)
def test_rejected_drafts_corrupt_exactly_the_rings_that_are_too_narrow(
    place, drafts, capacity, corrupt
):
    torch.manual_seed(0)
    cache, true = new_ring(place, capacity), torch.randn(4, WIDTH)
    write_row(cache, 1, true[:2], 0)
    write_row(cache, 1, torch.cat([true[2:3], torch.randn(drafts, WIDTH)]), 2)
    got = compress_row(cache, 1, true[3:], 3, ratio=4).cpu().double()
    assert torch.allclose(got, dense_compress(round_trip(true, "bf16"), 4)) != corrupt


KEY = torch.ones(1, WIDTH)


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        (lambda c: write_row(c, 3, KEY, 0), "block 3"),
        (lambda c: write_row(c, -1, KEY, 3), "block -1"),
        (lambda c: write_row(c, 1, KEY, -1), "negative"),
        (lambda c: compress_row(c, 1, KEY, 0, 0), "ratio"),
        (lambda c: compress_row(c, 1, KEY[:, 1:], 0, 1), "10 channels"),
        (lambda c: RingBatch.of(c, [1, 1], [0, 0], [1, 1], 2), "share a ring"),
        (lambda c: RingBatch.of(c, [1, 2], [0], [1, 1], 2), "one entry"),
        (lambda c: compress_rows(c, RingBatch.of(c, [1], [0], [2], 2), KEY), "other keys"),
    ],
)
def test_a_bad_launch_is_refused(place, launch, cause):
    with pytest.raises(LaunchRefused, match=cause):
        launch(new_ring(place, 4))
