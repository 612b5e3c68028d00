"""The kernels' codecs against torch's casts, on every code."""

import pytest
import torch

from kvsan_kernels.attention import paged_attention
from kvsan_kernels.cache import STORAGE, Cache
from kvsan_kernels.calibrate import absmax
from kvsan_kernels.ring import RingBatch, compress_rows
from kvsan_kernels.write import write_kv
from kvsan_reference import calibrate, codecs
from kvsan_reference.codecs import DTYPES, FORMATS


def assert_same(got, due):
    torch.testing.assert_close(got.cpu(), due, rtol=0, atol=0, equal_nan=True)


def boundaries():
    """fp32 at, and one step beside, every tie and every value of each narrower format."""
    high = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32)[:, None] << 16
    low = torch.tensor([0, 1, 0x1000, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF], dtype=torch.int32)
    return (high | low).view(torch.float32).flatten()


def every_code(dtype):
    if dtype == "fp32":
        return boundaries().view(torch.uint8)
    if DTYPES[dtype].itemsize == 1:
        return torch.arange(256, dtype=torch.uint8)
    return torch.arange(-(1 << 15), 1 << 15).to(torch.int16).view(torch.uint8)


def written(values, dtype, scale, place):
    """The bytes that the kernel and the reference store."""
    values = values.view(-1, 2, 1, 512)
    due = codecs.encode(values, dtype, scale).view(len(values), -1)
    cache = Cache(torch.zeros_like(due, device=place), dtype, 1, 1, 512)
    write_kv(cache, values[:, 0], values[:, 1], torch.arange(len(values)), (scale, scale))
    return cache.pool.cpu(), due


def test_kernels_and_reference_know_the_same_formats():
    assert tuple(STORAGE) == FORMATS


@pytest.mark.parametrize("dtype", DTYPES)
def test_decoding_every_code(dtype, place):
    """A ring's key and a key of zeros are compressed to half of the first."""
    raw = every_code(dtype)
    due = codecs.decode(raw, dtype)
    cache = Cache(raw.view(1, -1).to(place), dtype, 1, 1, len(due) // 2)
    got = compress_rows(cache, RingBatch.of(cache, [0], [1], [1], 2), torch.zeros(1, len(due)))
    assert_same(got[0], due / 2)
    assert due.isnan().any() == (dtype != "int8")


def test_decoding_every_nvfp4_code_under_every_scale(place):
    """Attention over one position returns its value."""
    heads = 32 if place == "cuda" else 1
    pairs = torch.tensor([0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE]).expand(256, 8)
    raw = torch.cat([pairs, torch.arange(256)[:, None]], dim=1).to(torch.uint8).flatten()
    cache = Cache(torch.cat([raw * 0, raw])[None].to(place), "nvfp4", 1, heads, 4096 // heads)
    got = paged_attention(
        cache, torch.ones(1, heads, 4096 // heads), [[0]], [1], [1], kernel_block_size=1
    )
    due = codecs.decode(raw, "nvfp4")
    assert_same(got.flatten(), due)
    assert due.view(256, 16).isnan().all(dim=1).nonzero().flatten().tolist() == [0x7F, 0xFF]
    assert due.view(256, 16)[0x38].tolist() == [*codecs.E2M1, *(-x for x in codecs.E2M1)]


@pytest.mark.parametrize("dtype", FORMATS)
def test_encoding_at_and_beside_every_rounding_boundary(dtype, place):
    got, due = written(boundaries(), dtype, 1.0, place)
    assert_same(codecs.decode(got, dtype), codecs.decode(due, dtype))


@pytest.mark.parametrize("dtype", FORMATS)
def test_any_scale_rounds_as_the_reference_does(dtype, place):
    """Values that land beside a tie once divided, where an approximate division goes astray."""
    torch.manual_seed(0)
    ties = torch.randint(-512, 513, (1 << 13, 16)) / 4
    ties[:, 0] = 192  # Under nvfp4, a block scale of exactly 32.
    assert torch.equal(*written(ties * 0.0137, dtype, 0.0137, place))


@pytest.mark.parametrize("dtype", FORMATS)
def test_every_format_saturates(dtype):
    got = codecs.round_trip(torch.tensor([torch.inf, -torch.inf] * 8), dtype, 0.5)
    assert got.tolist() == [codecs.largest(dtype) / 2, -codecs.largest(dtype) / 2] * 8


def test_ties_go_to_the_even_code():
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 6])
    due = [0, 1, 1, 2, 2, 4, 4, 6]
    assert codecs.round_trip(torch.cat([ties, -ties]), "nvfp4").abs().tolist() == due * 2
    assert codecs.round_trip(torch.tensor([0.5, 1.5, -2.5]), "int8").tolist() == [0, 2, -2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("count", "last"), [(0, 0), (1, -3), (777, 0), (300_001, -99), (9, -torch.inf), (9, torch.nan)]
)
def test_calibration_finds_the_largest_magnitude(dtype, count, last):
    values = torch.randn(count, 2, generator=torch.Generator().manual_seed(0)).to(dtype)[:, 0]
    values[-1:] = last
    assert_same(torch.tensor(absmax(values)), torch.tensor(calibrate.absmax(values)))
