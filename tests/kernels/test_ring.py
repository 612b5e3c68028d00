import pytest
import torch
from hypothesis import given, settings

from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_kernels.ring import ring_compress, ring_write
from kvsan_reference.codecs import DTYPES, round_trip
from kvsan_reference.ring import dense_compress, ring_step
from tests.cases import randoms

WIDTH = 10


def new_ring(place, capacity, dtype="bf16"):
    pool = torch.zeros(3, capacity * WIDTH * DTYPES[dtype].itemsize, dtype=torch.uint8)
    return Cache(pool.to(place), dtype, capacity, 1, WIDTH // 2)


@settings(max_examples=25)
@given(rng=randoms)
def test_rows_with_rollback_match_the_reference_ring(place, rng):
    torch.manual_seed(rng.randrange(1 << 30))
    capacity, ratio, dtype = rng.randint(1, 9), rng.randint(1, 5), rng.choice(list(DTYPES))
    cache = new_ring(place, capacity, dtype)
    mirror, start = cache.pool.cpu().clone(), 0
    for _ in range(4):
        keys = torch.randn(rng.choice([1, 2, 4, 11, 150]), WIDTH)
        got = ring_compress(cache, 1, keys, start, ratio)
        ring_write(cache, 1, keys, start)
        due = ring_step(mirror[1], keys, start, capacity=capacity, ratio=ratio, dtype=dtype)
        torch.testing.assert_close(got.cpu().double(), due, rtol=0, atol=1e-5)
        assert torch.equal(cache.pool.cpu(), mirror)
        start += rng.randint(1, len(keys))


@pytest.mark.parametrize(
    ("drafts", "capacity", "corrupt"),
    [(3, 4, True), (3, 5, True), (3, 6, False), (5, 7, True), (5, 8, False), (5, 16, False)],
)
def test_rejected_drafts_corrupt_exactly_the_rings_that_are_too_narrow(
    place, drafts, capacity, corrupt
):
    torch.manual_seed(0)
    cache, true = new_ring(place, capacity), torch.randn(4, WIDTH)
    ring_write(cache, 1, true[:2], 0)
    ring_write(cache, 1, torch.cat([true[2:3], torch.randn(drafts, WIDTH)]), 2)
    got = ring_compress(cache, 1, true[3:], 3, ratio=4).cpu().double()
    assert torch.allclose(got, dense_compress(round_trip(true, "bf16"), 4)) != corrupt


def test_a_ring_outside_the_pool_is_refused(place):
    with pytest.raises(LaunchRefused, match="block 3"):
        ring_write(new_ring(place, 4), 3, torch.ones(1, WIDTH), 0)
