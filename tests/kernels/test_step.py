"""A step of every kernel at once: far into a large pool, and in a CUDA graph."""

import pytest
import torch

from kvsan_kernels.attention import attend
from kvsan_kernels.batch import Batch, Indices
from kvsan_kernels.cache import Cache
from kvsan_kernels.calibrate import absmax_on_device
from kvsan_kernels.mamba import StateBatch, update_states
from kvsan_kernels.plan import plan_attention
from kvsan_kernels.ring import RingBatch, compress_rows, write_rows
from kvsan_kernels.state import Copies, copy_pages
from kvsan_kernels.write import write_kv
from kvsan_kernels.zero import Layers, zero_layers, zero_pages

PAGE_BYTES = 1024


def every_kernel(pool, base):
    """Returns a step that works in the 8 blocks from `base` on, and touches no others."""
    torch.manual_seed(0)
    cache, device = Cache(pool, "fp8", 16, 1, 32), pool.device
    key, value, query = torch.randn(3, 32, 1, 32, device=device)
    keys = torch.randn(2, 6, 64, device=device)
    scan = *torch.rand(2, 2, 64, device=device), -keys[0, 0].abs(), *keys[:, :2, :16]
    slots = Indices.of(torch.arange(32) + base * 16, device)
    plan = plan_attention(cache, Batch.of(cache, [[base, base + 1]], [32], [32]), 1, query.dtype)
    rings = [RingBatch.of(cache, [base + 2], [start], [6], 4) for start in (0, 6)]
    states = StateBatch.of(cache, [2], [[base]], [0], [[base + 3, base + 4]])
    copies = Copies.of([base + 4], [base + 5], device)
    wiped, wiped_in_layers = (Indices.of([base + block], device) for block in (6, 7))
    layers = Layers.of(pool.view(-1), [0], [PAGE_BYTES], len(pool))

    def step():
        write_kv(cache, key, value, slots)
        write_rows(cache, rings[0], keys[0])
        outputs = [attend(cache, query, plan), compress_rows(cache, rings[1], keys[1])]
        outputs.append(update_states(cache, states, *scan))
        copy_pages(pool, copies)
        zero_pages(pool, wiped)
        zero_layers(layers, wiped_in_layers)
        return [*outputs, absmax_on_device(key), pool[base:][:8]]

    return step


def filled(place, blocks=8):
    """A CPU lends memory only as it is touched, so there only a large pool's ends are filled."""
    pool = torch.empty(blocks, PAGE_BYTES, dtype=torch.uint8, device=place)
    pool[: blocks if place == "cuda" else 16] = pool[-8:] = 0x38
    return pool


@pytest.mark.parametrize("offset", [1 << 31, 1 << 32])
@pytest.mark.parametrize("blocks_before", [0, 1])
def test_offsets_past_32_bits(place, offset, blocks_before):
    base = offset // PAGE_BYTES - blocks_before
    pool, small = filled(place, base + 8), filled(place)
    for got, due in zip(every_kernel(pool, base)(), every_kernel(small, 0)(), strict=True):
        assert torch.equal(got, due)
    untouched = pool[: base if place == "cuda" else 16]
    assert [int(bound) for bound in untouched.aminmax()] == [0x38, 0x38]


@pytest.mark.gpu
def test_a_whole_step_fits_in_a_cuda_graph():
    """Capture fails on any copy from the host, and on any wait."""
    due, pool = every_kernel(filled("cuda"), 0)(), filled("cuda")
    step, graph = every_kernel(pool, 0), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = step()
    graph.replay()
    assert all(map(torch.equal, got, due))
