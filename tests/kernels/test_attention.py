"""Write and attention against their references, on awkward shapes."""

import os
from dataclasses import replace
from random import Random

import pytest
import torch

from kvsan_kernels import plan, runtime, tiling
from kvsan_kernels.attention import attend, paged_attention
from kvsan_kernels.batch import Batch
from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_kernels.write import write_kv
from kvsan_reference import paged
from kvsan_reference.codecs import DTYPES, FORMATS, encode
from tests.kernels.caches import error, new_cache, serve

TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 0.03}
SEEDS = range(400 if os.environ.get("KVSAN_PROFILE") == "thorough" else 24)
"""A test each, so that on a GPU several workers can share the compiling."""


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Small tiles, a loop without masks, and split contexts, which the interpreter never needs."""

    def choose(cache, rows, reach, precise):
        return tiling.Tiling(16, 16, interior=True, prefetch=True, stream=32 if precise else 0)

    monkeypatch.setattr(tiling, "choose", choose)
    monkeypatch.setattr(plan, "SHORTEST_SPLIT", 40)
    many = runtime.device()._replace(processors=1000)
    monkeypatch.setattr(runtime, "device", lambda: many)


def check_a_random_batch(place, rng, most_queries):
    torch.manual_seed(rng.randrange(1 << 30))
    dtype, kernel_block = rng.choice(FORMATS), rng.choice([1, 3, 4, 16])
    size, mode = kernel_block * rng.choice([1, 2, 5]), rng.choice(list(TOLERANCE))
    kv_heads, queries_per_kv = rng.randint(1, 2), rng.randint(1, 3)
    head_dim = rng.choice([16, 48] if dtype == "nvfp4" else [5, 16, 40])
    value_dim = rng.choice([0, 0, rng.randint(1, head_dim)])
    limits = {name: rng.randint(1, 70) for name in ("window", "chunk") if rng.random() < 0.35}
    scales = rng.choice([(1.0, 1.0), (0.37, 0.021)])
    lengths = [rng.randint(1, 130) for _ in range(rng.randint(1, 3))]
    counts = [min(length, rng.choice([1, 4, most_queries])) for length in lengths]
    queries = [torch.randn(count, kv_heads * queries_per_kv, head_dim).to(mode) for count in counts]
    cache = new_cache(place, dtype, size, kv_heads, head_dim, 400, value_dim)
    tables, due = serve(cache, write_kv, rng, lengths, queries, scales, **limits)
    options = {"loads": rng.choice(["page", "tile", "exact"]), "tile": rng.randint(1, 70)}
    options |= {"kernel_block_size": kernel_block, "scales": scales, **limits}
    got = paged_attention(cache, torch.cat(queries), tables, lengths, counts, **options)
    assert got.dtype == mode
    assert error(got, due) < TOLERANCE[mode]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_batch_of_prefill_decode_and_draft_rows(place, seed):
    check_a_random_batch(place, Random(seed), 130)


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("seed", SEEDS[::4])
def test_a_batch_cut_up_as_on_a_gpu(place, seed):
    check_a_random_batch(place, Random(seed), 9)


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("limits", [{}, {"window": 100}, {"chunk": 110}])
def test_split_contexts_with_masked_tiles_at_both_ends(place, limits):
    torch.manual_seed(0)
    cache, query = new_cache(place, blocks=60), torch.randn(6, 3, 16)
    tables, due = serve(cache, write_kv, Random(0), [219], [query], **limits)
    made = plan.plan_attention(cache, Batch.of(cache, tables, [219], [6]), 3, query.dtype, **limits)
    assert made.passes[0].splits > 1
    assert error(attend(cache, query, made), due) < 2e-5


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_split_that_sees_nothing_still_passes_a_stale_nan_on(place):
    cache = new_cache(place, block_size=256, blocks=1)
    cache.pool[0, -2:] = 0xFF
    got = paged_attention(cache, torch.ones(1, 1, 16), [[0]], [90], [1], kernel_block_size=256)
    assert got.isnan().nonzero().tolist() == [[0, 0, 15]]


@pytest.mark.parametrize("size", [2.0**-40, 1.0, 2.0**40])
@pytest.mark.parametrize("value_dim", [0, 16])
def test_bf16_queries_beyond_the_range_of_fp16_products(place, size, value_dim):
    torch.manual_seed(0)
    cache = new_cache(place, "fp8", head_dim=24, value_dim=value_dim)
    key, value, query = torch.randn(3, 30, 1, 24)
    query = (query * size).bfloat16()
    query[0], query[1, :, :16] = 0, 0
    write_kv(cache, key, None if value_dim else value, range(30))
    options = {"block_size": 4, "dtype": "fp8", "value_dim": value_dim, "scales": (1 / size, 1.0)}
    due = paged.paged_attention(cache.pool.cpu(), query, [*range(8)], 30, **options)
    got = paged_attention(
        cache, query, [range(8)], [30], [30], kernel_block_size=4, scales=(1 / size, 1.0)
    )
    assert torch.allclose(got.cpu().double(), due, rtol=0.02, atol=0.02 * float(due.std()))


def test_a_context_of_many_tiles(place):
    torch.manual_seed(0)
    cache, query = new_cache(place, block_size=16, blocks=320), torch.randn(3, 2, 16)
    tables, due = serve(cache, write_kv, Random(0), [5001], [query])
    tensors = (torch.tensor(numbers, device=place) for numbers in (tables, [5001], [3]))
    assert error(paged_attention(cache, query, *tensors, kernel_block_size=16), due) < 2e-5


MASKED_NANS = [
    (7, 1, "page", 8, True),
    (7, 0, "page", 8, False),
    (7, 1, "exact", 1, False),
    (7, 1, "page", 2, False),
    (0, 1, "page", 8, True),
    (0, 1, "exact", 1, False),
]


@pytest.mark.parametrize("mode", TOLERANCE)
@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "int8"])
def test_one_masked_nan_matters_only_in_a_loaded_value(place, dtype, mode):
    query, clean = torch.ones(1, 2, 16, dtype=mode), new_cache(place, dtype, block_size=8)
    write_kv(clean, torch.ones(5, 1, 16), torch.ones(5, 1, 16), torch.arange(8, 13))
    for slot, half, loads, slots_per_load, harmful in MASKED_NANS:
        cache = replace(clean, pool=clean.pool.clone())
        nan = encode(torch.tensor([torch.nan], device=place), dtype)
        cache.pool.view(8, 8, 2, 16, -1)[1, slot, half, 3] = nan
        kernel_block = slots_per_load if loads == "page" else 8
        got = paged_attention(
            cache, query, [[1]], [5], [1], kernel_block_size=kernel_block, loads=loads, window=3
        )
        due = paged.paged_attention(
            cache.pool.cpu(),
            query,
            [1],
            5,
            dtype=dtype,
            block_size=8,
            slots_per_load=slots_per_load,
            window=3,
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
    query, options = torch.ones(2, 1, 16), {"kernel_block_size": 4, "loads": "tile", "tile": tile}
    got = paged_attention(cache, query, [table, [3, 4, 5]], [3, 9], [1, 1], **options)
    due = paged.paged_attention(
        cache.pool.cpu(), query[:1], table, 3, dtype="nvfp4", block_size=4, slots_per_load=tile
    )
    assert got[0].isnan().all().item() == due.isnan().all().item() == harmful
    assert got[1].isfinite().all()


def test_padding_slots_are_not_written(place):
    cache = new_cache(place)
    write_kv(cache, torch.ones(3, 1, 16), torch.ones(3, 1, 16), torch.tensor([-1, 9, -1]))
    assert cache.pool.view(32, -1).any(dim=1).nonzero().tolist() == [[9]]


def test_an_empty_batch_launches_nothing(place):
    cache, nothing = new_cache(place), torch.ones(0, 1, 16)
    write_kv(cache, nothing, nothing, [])
    assert paged_attention(cache, nothing, [], [], [], kernel_block_size=4).shape == (0, 1, 16)


ROW = torch.ones(1, 1, 16)


def one_request(cache, table=(7,), length=4, count=1, **options):
    paged_attention(cache, ROW, [table], [length], [count], **{"kernel_block_size": 4, **options})


def planned(cache):
    return plan.plan_attention(cache, Batch.of(cache, [[7]], [4], [1]), 1, ROW.dtype)


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        (lambda c: one_request(c, kernel_block_size=8), "no whole"),
        (lambda c: one_request(c, kernel_block_size=3), "no whole"),
        (lambda c: one_request(c, table=[8]), "block 8"),
        (lambda c: one_request(c, table=[-1]), "block -1"),
        (lambda c: one_request(c, length=5), "cannot serve"),
        (lambda c: one_request(c, count=2), "do not fit"),
        (lambda c: one_request(c, loads="tile"), "with a tile"),
        (lambda c: one_request(c, loads="all"), "loads must be"),
        (lambda c: one_request(c, window=-1), "negative"),
        (lambda c: attend(replace(c, pool=c.pool[:4]), ROW, planned(c)), "block 7"),
        (lambda c: attend(replace(c, dtype="fp16"), ROW, planned(c)), "do not fit"),
        (lambda c: attend(c, ROW.bfloat16(), planned(c)), "do not fit"),
        (lambda c: write_kv(c, ROW, ROW, torch.tensor([32])), "slot 32"),
        (lambda c: write_kv(c, ROW, ROW, torch.tensor([-2])), "slot -2"),
        (lambda c: write_kv(c, ROW, ROW, torch.tensor([1, 2])), "shape"),
        (lambda c: write_kv(c, ROW, None, torch.tensor([1])), "takes both"),
        (lambda c: Cache(c.pool, "bf16", 8, 1, 16), "a page has 256"),
        (lambda c: Cache(c.pool, "fp4", 4, 1, 16), "unknown format"),
        (lambda c: Cache(c.pool, "nvfp4", 4, 1, 24), "multiple of 16"),
        (lambda c: Cache(c.pool, "bf16", 8, 1, 16, value_dim=17), "no value of 17"),
    ],
)
def test_a_launch_that_would_leave_the_pool_is_refused(place, launch, cause):
    with pytest.raises(LaunchRefused, match=cause):
        launch(new_cache(place))


def test_a_stale_nan_reaches_only_a_kernel_that_loads_whole_pages(place):
    pool = torch.zeros(4, 2048, dtype=torch.uint8, device=place)
    cache = Cache(pool, "fp8", block_size=16, kv_heads=2, head_dim=32)
    key, value = torch.randn(2, 5, 2, 32)
    write_kv(cache, key, value, slots=range(48, 53))
    request = torch.randn(1, 8, 32), [[3]], [5], [1]
    pool[3, -1] = 0xFF  # The request never wrote this slot.
    assert paged_attention(cache, *request, kernel_block_size=16, loads="page").isnan().any()
    assert paged_attention(cache, *request, kernel_block_size=16, loads="exact").isfinite().all()
