"""The installed vLLM's Triton kernels against ours, and against the reference."""

import os
import sys
from random import Random

import pytest
import torch

from kvsan_kernels import attention, vllm, vllm_loader
from kvsan_kernels.cache import LaunchRefused
from tests.kernels.caches import error, new_cache, serve

needs_vllm = pytest.mark.skipif(
    not (vllm.installed() or os.environ.get("KVSAN_REQUIRE_VLLM")), reason="vLLM is not installed"
)
ROW = torch.ones(1, 2, 16)


@needs_vllm
@pytest.mark.parametrize(
    ("dtype", "limits"),
    [
        ("bf16", {}),
        ("bf16", {"window": 11}),
        ("fp8", {}),
        ("fp8", {"chunk": 20}),
        ("fp16", {"chunk": 7}),
        ("fp32", {"chunk": 20, "window": 5}),
    ],
)
def test_it_writes_the_same_bytes_and_agrees_with_exact_loads(place, dtype, limits):
    rng = Random(f"{dtype} {limits}")
    torch.manual_seed(0)
    queries_per_kv, head_dim, size = rng.randint(1, 3), rng.choice([16, 40]), rng.choice([4, 12])
    cache = new_cache(place, dtype, size, rng.randint(1, 2), head_dim, blocks=30)
    cache.pool.fill_(0xFF)  # NaN in all four formats.
    scales, lengths = (0.37, 0.021) if dtype == "fp8" else (1.0, 1.0), [45, 6, 22]
    counts = [1, 6, rng.choice([4, 13])]
    queries = [torch.randn(count, cache.kv_heads * queries_per_kv, head_dim) for count in counts]
    before = set(sys.modules)
    tables, due = serve(cache, vllm.write_kv, rng, lengths, queries, scales, **limits)
    batch = cache, torch.cat(queries), tables, lengths, counts
    options = {"kernel_block_size": 4, "loads": "exact", "scales": scales, **limits}
    theirs = vllm.paged_attention(*batch, **options)
    assert error(theirs, due) < vllm.TOLERANCE / 10
    assert error(theirs, attention.paged_attention(*batch, **options).cpu()) < vllm.TOLERANCE / 10
    assert "vllm" not in set(sys.modules) - before


@needs_vllm
@pytest.mark.parametrize("dtype", ["bf16", "fp8"])
@pytest.mark.parametrize("limits", [{"window": 3}, {"chunk": 4}])
@pytest.mark.parametrize(("slot", "harmful"), [(3, False), (4, True), (7, False)])
def test_a_nan_matters_only_where_it_is_needed(place, dtype, limits, slot, harmful):
    cache = new_cache(place, dtype, block_size=8)
    cache.pool.view(8, 8, -1)[1, slot] = 0xFF
    for kernels in (vllm, attention):
        got = kernels.paged_attention(
            cache, ROW, [[1]], [7], [1], kernel_block_size=8, loads="exact", **limits
        )
        assert got.isnan().any() == harmful


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ({"dtype": "nvfp4"}, {}, "no nvfp4"),
        ({"dtype": "fp8_e5m2"}, {}, "no fp8_e5m2"),
        ({"value_dim": 8}, {}, "no MLA"),
        ({}, {"scales": (2.0, 1.0)}, "do not scale"),
        ({}, {"loads": "page"}, "masks at the load"),
    ],
)
def test_what_it_cannot_do_is_unsupported_and_not_refused(place, shape, options, cause):
    cache = new_cache(place, **shape)
    with pytest.raises(vllm.Unsupported, match=cause) as raised:
        vllm.paged_attention(cache, ROW, [[1]], [1], [1], kernel_block_size=4, **options)
    assert not isinstance(raised.value, LaunchRefused)


def test_a_launch_that_would_leave_the_pool_is_refused(place):
    with pytest.raises(LaunchRefused, match="block 8"):
        vllm.paged_attention(new_cache(place), ROW, [[8]], [1], [1], kernel_block_size=4)
    with pytest.raises(LaunchRefused, match="slot 32"):
        vllm.write_kv(new_cache(place), ROW[:, :1], ROW[:, :1], [32])


def test_a_vllm_without_the_file_is_unsupported():
    with pytest.raises(vllm.Unsupported, match=r"not installed|cannot load"):
        vllm_loader.load("no_such_kernel")


@pytest.mark.parametrize(
    ("source", "cause"),
    [("unknown_name", "cannot load"), ("", "has changed"), ("def write(): ...", "has changed")],
)
def test_a_release_that_differs_is_unsupported(tmp_path, monkeypatch, source, cause):
    (tmp_path / "kernel.py").write_text(source)
    monkeypatch.setattr(vllm_loader, "_source", lambda _: tmp_path / "kernel.py")
    with pytest.raises(vllm.Unsupported, match=cause):
        vllm_loader.bind(tmp_path.name, "write", ROW)
