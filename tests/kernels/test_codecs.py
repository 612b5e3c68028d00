"""The kernels' bit codecs against torch's casts, on every code."""

from itertools import product

import pytest
import torch

from kvsan_kernels.cache import Cache
from kvsan_kernels.ring import ring_compress
from kvsan_kernels.write import write_kv
from kvsan_reference import codecs
from sim.core.formats import FORMATS, can_poison


def every_code(dtype):
    if dtype == "fp8":
        return torch.arange(256, dtype=torch.uint8)
    return torch.arange(-(1 << 15), 1 << 15).to(torch.int16).view(torch.uint8)


@pytest.mark.parametrize("dtype", FORMATS)
def test_decoding_every_code(dtype, place):
    raw = every_code(dtype)
    due = codecs.decode(raw, dtype)
    # Pooled with a zero, the ring's one slot comes back decoded and halved.
    cache = Cache(raw.view(1, -1).to(place), dtype, 1, 1, len(due) // 2)
    (got,) = ring_compress(cache, 0, torch.zeros(1, len(due)), start=1, ratio=2)
    torch.testing.assert_close(got.cpu(), due / 2, rtol=0, atol=0, equal_nan=True)
    assert due.isnan().any()


@pytest.mark.parametrize("dtype", FORMATS)
def test_encoding_at_and_beside_every_rounding_boundary(dtype, place):
    high = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32)[:, None] << 16
    low = torch.tensor([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], dtype=torch.int32)
    values = (high | low).view(torch.float32).view(-1, 2, 1, 512)
    due = codecs.encode(values, dtype).view(len(values), -1)
    pool = torch.zeros_like(due, device=place)
    write_kv(Cache(pool, dtype, 1, 1, 512), values[:, 0], values[:, 1], torch.arange(len(values)))
    got, due = codecs.decode(pool.cpu(), dtype), codecs.decode(due, dtype)
    torch.testing.assert_close(got, due, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("written", "read"), list(product(FORMATS, FORMATS)))
def test_the_danger_derived_from_two_formats_is_what_their_bytes_do(written, read):
    codes = every_code(written).view(-1, FORMATS[written].bits // 8)
    finite = codes[codecs.decode(codes, written).flatten().isfinite()]
    if FORMATS[written].bits < FORMATS[read].bits:
        finite = torch.cartesian_prod(finite.flatten(), finite.flatten())
    poisoned = not codecs.decode(finite, read).isfinite().all()
    assert can_poison(FORMATS[written], FORMATS[read]) == poisoned
