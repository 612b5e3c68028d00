"""Write, zeroing and attention against their references, on awkward shapes."""

import pytest
import torch
from hypothesis import given, settings

from kvsan_kernels.attention import paged_attention
from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_kernels.state import copy_page, load_state
from kvsan_kernels.write import write_kv
from kvsan_kernels.zero import zero_pages
from kvsan_reference import paged
from kvsan_reference.attention import dense_attention
from kvsan_reference.codecs import DTYPES, FORMATS, encode, round_trip, stored_bytes
from tests.cases import randoms


def new_cache(place, dtype="bf16", block_size=4, kv_heads=1, head_dim=16, blocks=8, value_dim=0):
    page_bytes = block_size * (1 if value_dim else 2) * kv_heads * stored_bytes(head_dim, dtype)
    pool = torch.zeros(blocks, page_bytes, dtype=torch.uint8, device=place)
    return Cache(pool, dtype, block_size, kv_heads, head_dim, value_dim)


def slots_of(table, length, size):
    return [table[position // size] * size + position % size for position in range(length)]


@settings(max_examples=40)
@given(rng=randoms)
def test_a_batch_of_prefill_decode_and_draft_rows(place, rng):
    torch.manual_seed(rng.randrange(1 << 30))
    dtype, kernel_block = rng.choice(FORMATS), rng.choice([1, 3, 4, 16])
    size = kernel_block * rng.choice([1, 2, 5])
    kv_heads, sharers, head_dim = rng.randint(1, 2), rng.randint(1, 3), rng.choice([5, 16, 40])
    head_dim = rng.choice([16, 48]) if dtype == "nvfp4" else head_dim
    value_dim = rng.choice([0, 0, rng.randint(1, head_dim)])
    limits = rng.choice([{}, {"window": rng.randint(1, 20)}, {"chunk": rng.randint(1, 20)}])
    scales = rng.choice([(1.0, 1.0), (0.37, 0.021)])
    lengths = [rng.randint(1, 90) for _ in range(rng.randint(1, 3))]
    counts = [min(length, rng.choice([1, 4, 90])) for length in lengths]
    cache = new_cache(place, dtype, size, kv_heads, head_dim, blocks=300, value_dim=value_dim)
    mirror, free = torch.zeros(cache.pool.shape, dtype=torch.uint8), rng.sample(range(300), 300)
    tables, queries, dense, by_page = [], [], [], []
    for length, count in zip(lengths, counts, strict=True):
        table = [free.pop() for _ in range(-(-length // size))]
        key, value = torch.randn(2, length, kv_heads, head_dim)
        value = None if value_dim else value
        query = torch.randn(count, kv_heads * sharers, head_dim)
        slots = slots_of(table, length, size)
        write_kv(cache, key, value, torch.tensor(slots), scales)
        paged.write_kv(mirror, key, value, slots, dtype, scales)
        key = round_trip(key, dtype, scales[0])
        value = key[..., :value_dim] if value_dim else round_trip(value, dtype, scales[1])
        dense.append(dense_attention(query, key, value, **limits))
        geometry = {
            "dtype": dtype,
            "block_size": size,
            "value_dim": value_dim,
            "scales": scales,
            **limits,
        }
        by_page.append(paged.paged_attention(mirror, query, table, length, **geometry))
        tables.append(table)
        queries.append(query)
    assert torch.equal(cache.pool.cpu(), mirror)
    options = {
        "loads": rng.choice(["page", "tile", "exact"]),
        "tile": rng.randint(1, 70),
        "scales": scales,
        **limits,
    }
    got = paged_attention(
        cache,
        torch.cat(queries),
        tables,
        lengths,
        counts,
        kernel_block_size=kernel_block,
        **options,
    )
    torch.testing.assert_close(got.cpu().double(), torch.cat(dense), rtol=0, atol=2e-5)
    torch.testing.assert_close(torch.cat(by_page), torch.cat(dense))


def test_a_context_of_many_tiles(place):
    torch.manual_seed(0)
    cache, length = new_cache(place, block_size=16, blocks=320), 5001
    key, value = torch.randn(2, length, 1, 16)
    query, table = torch.randn(3, 2, 16), list(range(319, 0, -1))
    write_kv(cache, key, value, torch.tensor(slots_of(table, length, 16)))
    got = paged_attention(cache, query, [table], [length], [3], kernel_block_size=16)
    due = dense_attention(query, round_trip(key, "bf16"), round_trip(value, "bf16"))
    torch.testing.assert_close(got.cpu().double(), due, rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "int8"])
@pytest.mark.parametrize(
    ("slot", "half", "loads", "granule", "harmful"),
    [
        (7, 1, "page", 8, True),
        (7, 0, "page", 8, False),
        (7, 1, "exact", 1, False),
        (7, 1, "page", 2, False),
        (0, 1, "page", 8, True),
        (0, 1, "exact", 1, False),
    ],
)
def test_one_masked_nan_matters_only_in_a_loaded_value(
    place, dtype, slot, half, loads, granule, harmful
):
    cache = new_cache(place, dtype, block_size=8)
    write_kv(cache, torch.ones(5, 1, 16), torch.ones(5, 1, 16), torch.arange(8, 13))
    cache.pool.view(8, 8, 2, 16, -1)[1, slot, half, 3] = encode(torch.tensor([torch.nan]), dtype)
    query, kernel_block = torch.ones(1, 2, 16), granule if loads == "page" else 8
    got = paged_attention(
        cache, query, [[1]], [5], [1], kernel_block_size=kernel_block, loads=loads, window=3
    )
    due = paged.paged_attention(
        cache.pool.cpu(), query, [1], 5, dtype=dtype, block_size=8, granule=granule, window=3
    )
    assert got.isnan().nonzero().tolist() == ([[0, 0, 3], [0, 1, 3]] if harmful else [])
    assert torch.equal(got.isnan().cpu(), due.isnan())


@pytest.mark.parametrize(
    ("table", "stale", "tile", "harmful"),
    [([1, 2], 2, 8, True), ([1, 2], 2, 4, False), ([1, 0], 0, 8, True), ([1], 0, 8, False)],
)
def test_a_tile_crosses_pages_as_far_as_its_table_goes(place, table, stale, tile, harmful):
    cache = new_cache(place, "nvfp4")
    cache.pool[stale, -1] = 0x7F  # The scale of the last value.
    query = torch.ones(2, 1, 16)
    got = paged_attention(
        cache,
        query,
        [table, [3, 4, 5]],
        [3, 9],
        [1, 1],
        kernel_block_size=4,
        loads="tile",
        tile=tile,
    )
    due = paged.paged_attention(
        cache.pool.cpu(), query[:1], table, 3, dtype="nvfp4", block_size=4, granule=tile
    )
    assert got[0].isnan().all() == due.isnan().all() == harmful
    assert got[1].isfinite().all()


def test_padding_slots_are_not_written(place):
    cache = new_cache(place)
    write_kv(cache, torch.ones(3, 1, 16), torch.ones(3, 1, 16), torch.tensor([-1, 9, -1]))
    assert cache.pool.view(32, -1).any(dim=1).nonzero().tolist() == [[9]]


@pytest.mark.parametrize("page_bytes", [1, 1000, 300_001])
def test_zeroing_clears_its_pages_and_no_others(place, page_bytes):
    pool = torch.full((6, page_bytes), 7, dtype=torch.uint8)
    got = pool.clone().to(place)
    zero_pages(got, torch.tensor([5, 1, 2]))
    paged.zero_pages(pool, [5, 1, 2])
    assert torch.equal(got.cpu(), pool)


ROW = torch.ones(1, 1, 16)


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        (lambda c: paged_attention(c, ROW, [[7]], [4], [1], kernel_block_size=8), "no whole"),
        (lambda c: paged_attention(c, ROW, [[7]], [4], [1], kernel_block_size=3), "no whole"),
        (lambda c: paged_attention(c, ROW, [[8]], [4], [1], kernel_block_size=4), "block 8"),
        (lambda c: paged_attention(c, ROW, [[-1]], [4], [1], kernel_block_size=4), "block -1"),
        (lambda c: paged_attention(c, ROW, [[7]], [5], [1], kernel_block_size=4), "cannot serve"),
        (lambda c: paged_attention(c, ROW, [[7]], [4], [2], kernel_block_size=4), "do not fit"),
        (lambda c: write_kv(c, ROW, ROW, torch.tensor([32])), "slot 32"),
        (lambda c: write_kv(c, ROW, ROW, torch.tensor([1, 2])), "shape"),
        (lambda c: zero_pages(c.pool, torch.tensor([8])), "block 8"),
        (lambda c: copy_page(c.pool, 1, 8), "block 8"),
        (lambda c: load_state(c, 8), "block 8"),
        (lambda c: Cache(c.pool, "bf16", 8, 1, 16), "a page has 256"),
    ],
)
def test_a_launch_that_would_leave_the_pool_is_refused(place, launch, cause):
    with pytest.raises(LaunchRefused, match=cause):
        launch(new_cache(place))


def test_the_fence_catches_a_launch_that_skips_its_checks(place, device, monkeypatch):
    if device != "interpreter":
        pytest.skip("only the interpreter's accesses can be watched")
    monkeypatch.setattr("kvsan_kernels.zero.require_within", lambda *_: None)
    with pytest.raises(Exception, match="AssertionError"):
        zero_pages(new_cache(place).pool, torch.tensor([8]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_copied_page_loads_as_the_state_that_was_stored(place, dtype):
    cache = new_cache(place, dtype, block_size=1, kv_heads=3, head_dim=7)
    halves = torch.randn(2, 1, 3, 7)
    write_kv(cache, *halves, torch.tensor([2]))
    copy_page(cache.pool, 2, 7)
    assert torch.equal(load_state(cache, 7).cpu(), round_trip(halves, dtype).flatten())
    assert cache.pool.any(dim=1).nonzero().flatten().tolist() == [2, 7]
