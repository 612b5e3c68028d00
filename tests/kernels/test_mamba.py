import pytest
import torch
from hypothesis import given, settings

from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_kernels.mamba import StateBatch, update_states
from kvsan_reference.codecs import DTYPES, decode, encode
from kvsan_reference.mamba import scan, update_state
from tests.cases import randoms


def new_states(place, channels, modes, dtype="fp32", blocks=12):
    """Every page holds some state, so that a start from the wrong one shows."""
    pool = encode(torch.randn(blocks, channels * modes) * 4, dtype).to(place)
    return Cache(pool, dtype, 1, 1, channels * modes, value_dim=1)


def draw(tokens, a, modes):
    x, step = torch.randn(tokens, len(a)), torch.rand(tokens, len(a))
    return x, step, a, *torch.randn(2, tokens, modes)


def rows_of(inputs, rows):
    return tuple(tensor if tensor.dim() == 1 else tensor[rows] for tensor in inputs)


@settings(max_examples=14)
@given(rng=randoms)
def test_a_batch_of_rows_matches_the_reference(place, rng):
    torch.manual_seed(rng.randrange(1 << 30))
    dtype, channels, modes = (
        rng.choice(list(DTYPES)),
        rng.choice([1, 7, 600]),
        rng.choice([1, 5, 130]),
    )
    cache, free = new_states(place, channels, modes, dtype), rng.sample(range(12), 12)
    counts = [rng.randint(1, 5) for _ in range(rng.randint(1, 3))]
    owned = [[free.pop() for _ in range(4)] for _ in counts]
    previous = [blocks[: rng.randint(0, 4)] for blocks in owned]
    accepted = [rng.randrange(len(blocks) or 1) for blocks in previous]
    targets = [
        rng.sample(own, rng.randint(0, min(4, n))) for own, n in zip(owned, counts, strict=True)
    ]
    inputs, mirror = draw(sum(counts), -torch.rand(channels), modes), cache.pool.cpu().clone()
    got = update_states(cache, StateBatch.of(cache, counts, previous, accepted, targets), *inputs)
    rows = torch.arange(sum(counts)).split(counts)
    due = [
        update_state(mirror, *blocks, rows_of(inputs, row), dtype)
        for row, *blocks in zip(rows, previous, accepted, targets, strict=True)
    ]
    torch.testing.assert_close(got.cpu().double(), torch.cat(due), rtol=1e-5, atol=1e-4)
    # fp32 and float64 may fall on either side of a tie, but seldom do.
    stored, states = decode(cache.pool.cpu(), dtype), decode(mirror, dtype)
    one_code = 1.0 if dtype == "int8" else torch.finfo(DTYPES[dtype]).eps * states.abs() + 0.002
    assert ((stored - states).abs() <= one_code).all()
    assert ((stored - states).abs() > 1e-5).float().mean() < 0.001


@pytest.mark.parametrize("accepted", range(4))
def test_rejected_drafts_leave_no_trace(place, accepted):
    torch.manual_seed(0)
    cache, blocks = new_states(place, 6, 4), [5, 2, 9, 1]
    true = draw(9, -torch.rand(6), 4)
    drafted = [tensor.clone() for tensor in rows_of(true, slice(6))]
    drafted[0][3 + accepted :] += 1
    update_states(cache, StateBatch.of(cache, [6], [[]], [0], [blocks]), *drafted)
    rest, due = slice(3 + accepted, 9), scan(torch.zeros(6, 4), *true)[0]
    for believed in range(4):
        batch = StateBatch.of(cache, [6 - accepted], [blocks], [believed], [[7]])
        got = update_states(cache, batch, *rows_of(true, rest)).cpu().double()
        assert torch.allclose(got, due[rest], atol=1e-5) == (believed == accepted)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (([1], [[1, 2]], [2], [[1]]), "more drafts"),
        (([1], [[]], [1], [[1]]), "more drafts"),
        (([1], [[1]], [0], [[1, 2]]), "more targets"),
        (([1], [[12]], [0], [[1]]), "block 12"),
        (([1], [[-1]], [0], [[1]]), "block -1"),
        (([1], [[1]], [0], [[12]]), "block 12"),
        (([1, 1], [[1], [2]], [0, 0], [[3], [3]]), "written twice"),
        (([1, 1], [[1], [1]], [0, 0], [[1], [3]]), "read by another"),
        (([1, 1], [[1]], [0], [[1]]), "one entry"),
        (([2], [[1]], [0], [[1]]), "shapes"),
        (([1], [[1]], [0], [[1]]), "does not fill"),
    ],
)
def test_a_bad_launch_is_refused(place, rows, cause):
    cache = new_states(place, 6, 4)
    with pytest.raises(LaunchRefused, match=cause):
        update_states(cache, StateBatch.of(cache, *rows), *draw(1, -torch.ones(6), 3))
