"""Whole pages: zeroing, copying and loading."""

from itertools import accumulate

import pytest
import torch
from hypothesis import given, settings

from kvsan_kernels.batch import Indices
from kvsan_kernels.cache import LaunchRefused
from kvsan_kernels.offsets import last_offsets
from kvsan_kernels.state import Copies, copy_pages
from kvsan_kernels.transfer import Pairs, transfer_pages
from kvsan_kernels.zero import Layers, zero_layers, zero_pages
from kvsan_reference import paged
from tests.cases import randoms
from tests.kernels.caches import new_cache

PAGE_BYTES = [1, 18, 1000, 4096, 300_001]


def noise(rng, *shape):
    generator = torch.Generator().manual_seed(rng.randrange(1 << 30))
    return torch.randint(1, 256, shape, dtype=torch.uint8, generator=generator)


@settings(max_examples=12)
@given(rng=randoms)
def test_zeroing_and_copying_touch_their_pages_and_no_others(place, rng):
    due = noise(rng, 8, rng.choice(PAGE_BYTES))
    got, blocks = due.clone().to(place), rng.sample(range(8), 8)
    wiped, destinations = rng.sample(blocks, rng.randint(0, 3)), blocks[: rng.randint(0, 4)]
    sources = [rng.choice([block, *blocks[4:]]) for block in destinations]
    zero_pages(got, wiped)
    copy_pages(got, Copies.of(sources, destinations, got.device))
    paged.zero_pages(due, wiped)
    paged.copy_pages(due, sources, destinations)
    assert torch.equal(got.cpu(), due)


@settings(max_examples=12)
@given(rng=randoms)
def test_zeroing_layers_whose_pages_differ(place, rng):
    unit = rng.choice([1, 16])
    sizes = [-(-rng.choice(PAGE_BYTES) // unit) * unit for _ in range(rng.randint(1, 4))]
    *starts, end = accumulate([unit * rng.randint(0, 3), *(4 * size + unit for size in sizes)])
    due, blocks = noise(rng, end), rng.sample(range(4), rng.randint(1, 3))
    got = due.clone().to(place)
    zero_layers(Layers.of(got, starts[::-1], sizes[::-1], 4), blocks)
    paged.zero_layers(due, starts, sizes, blocks)
    assert torch.equal(got.cpu(), due)


@settings(max_examples=12)
@given(rng=randoms)
def test_a_transfer_fills_its_destinations_and_no_others(place, rng):
    runs, kept = rng.choice([1, 3]), rng.choice(PAGE_BYTES)
    sender, due = noise(rng, 5, runs, kept * rng.choice([1, 2])), noise(rng, 4, runs, kept)
    got, destinations = due.clone().to(place), rng.sample(range(4), rng.randint(0, 3))
    sources = [rng.randint(-1, 4) for _ in destinations]
    transfer_pages(sender.to(place), got, Pairs.of(sources, destinations, got.device))
    paged.transfer_pages(sender, due, sources, destinations)
    assert torch.equal(got.cpu(), due)


@pytest.mark.parametrize(
    ("bits", "elements"), [(32, 1 << 28), (32, 5 << 31), (12, 300), (64, 1 << 40)]
)
def test_offsets_wrap_as_signed_integers_do(place, bits, elements):
    half = 1 << bits - 1
    due = [(pages * elements - 1 + half) % (2 * half) - half for pages in range(1, 20)]
    assert last_offsets(19, elements, bits, place).tolist() == due


def move(pool, sources, destinations, sent=slice(None)):
    pages = pool[:, None]
    transfer_pages(pages[..., sent].clone(), pages, Pairs.of(sources, destinations, pool.device))


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        (lambda c: zero_pages(c.pool, torch.tensor([8])), "block 8"),
        (lambda c: zero_pages(c.pool[:4], Indices.of([5], c.pool.device)), "block 5"),
        (lambda c: zero_pages(c.pool[:, ::2], [1]), "contiguous"),
        (lambda c: zero_pages(c.pool, [1.5]), "integers"),
        (lambda c: zero_pages(c.pool, [[1]]), "dimensions"),
        (lambda c: copy_pages(c.pool, Copies.of([1], [8], c.pool.device)), "block 8"),
        (lambda c: Copies.of([1, 2], [2, 3], c.pool.device), "order"),
        (lambda c: Copies.of([1, 2], [3, 3], c.pool.device), "order"),
        (lambda c: move(c.pool, [1], [2, 3]), "do not pair"),
        (lambda c: move(c.pool, [1, 2], [3, 3]), "no order"),
        (lambda c: move(c.pool, [8], [3]), "page 8"),
        (lambda c: move(c.pool, [1], [-1]), "page -1"),
        (lambda c: move(c.pool, [1], [2], slice(4)), "do not cover"),
        (lambda c: Layers.of(c.pool[0], [0, 100], [51, 8], 2), "apart"),
        (lambda c: Layers.of(c.pool[0], [0, 100], [50, 79], 2), "inside"),
        (lambda c: zero_layers(Layers.of(c.pool[0], [0, 100], [50, 78], 2), [2]), "block 2"),
    ],
)
def test_a_bad_launch_is_refused(place, launch, cause):
    with pytest.raises(LaunchRefused, match=cause):
        launch(new_cache(place))


def test_the_fence_catches_a_launch_that_skips_its_checks(place, device, monkeypatch):
    if device != "interpreter":
        pytest.skip("only the interpreter's accesses can be watched")
    monkeypatch.setattr(Indices, "within", lambda self, *_: self.tensor)
    with pytest.raises(Exception, match="AssertionError"):
        zero_pages(new_cache(place).pool, [8])
