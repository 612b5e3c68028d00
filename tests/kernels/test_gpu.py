"""What only a GPU can show: 64-bit offsets, tensor cores' rounding, launches that never wait."""

from random import Random

import pytest
import torch

from kvsan_kernels.attention import attend, paged_attention
from kvsan_kernels.batch import Batch, Indices
from kvsan_kernels.cache import Cache
from kvsan_kernels.calibrate import absmax, absmax_on_device
from kvsan_kernels.mamba import StateBatch, update_states
from kvsan_kernels.plan import plan_attention
from kvsan_kernels.ring import RingBatch, compress_rows, write_rows
from kvsan_kernels.state import Copies, copy_pages, load_states
from kvsan_kernels.write import write_kv
from kvsan_kernels.zero import Layers, zero_layers, zero_pages
from kvsan_reference.codecs import FORMATS
from tests.kernels.caches import error, new_cache, serve

pytestmark = pytest.mark.gpu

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
    wiped, *others = (Indices.of([base + block], device) for block in (6, 7, 5))
    layers = Layers.of(pool.view(-1), [0], [PAGE_BYTES], len(pool))

    def step():
        write_kv(cache, key, value, slots)
        write_rows(cache, rings[0], keys[0])
        outputs = [attend(cache, query, plan), compress_rows(cache, rings[1], keys[1])]
        outputs.append(update_states(cache, states, *scan))
        copy_pages(pool, copies)
        zero_pages(pool, wiped)
        zero_layers(layers, others[0])
        return [*outputs, load_states(cache, others[1]), absmax_on_device(key), pool[base:][:8]]

    return step


def filled(blocks):
    return torch.full((blocks, PAGE_BYTES), 0x38, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize("offset", [1 << 31, 1 << 32])
@pytest.mark.parametrize("blocks_before", [0, 1])
def test_offsets_past_32_bits(offset, blocks_before):
    base = offset // PAGE_BYTES - blocks_before
    pool = filled(base + 8)
    for got, due in zip(every_kernel(pool, base)(), every_kernel(filled(8), 0)(), strict=True):
        assert torch.equal(got, due)
    assert [int(bound) for bound in pool[:base].aminmax()] == [0x38, 0x38]


def test_calibration_past_32_bits():
    values = torch.zeros((1 << 31) + 5, dtype=torch.bfloat16, device="cuda")
    values[-1] = -3
    assert absmax(values) == 3


def test_a_whole_step_fits_in_a_cuda_graph():
    """Capture fails on any copy from the host, and on any wait."""
    due, pool = every_kernel(filled(8), 0)(), filled(8)
    step, graph = every_kernel(pool, 0), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = step()
    graph.replay()
    assert all(map(torch.equal, got, due))


@pytest.mark.parametrize(("mode", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
@pytest.mark.parametrize(
    ("dtype", "head_dim", "value_dim", "limits"),
    [
        *[(dtype, 128, 0, {}) for dtype in FORMATS],
        ("bf16", 64, 0, {"window": 500}),
        ("bf16", 256, 0, {"chunk": 700}),
        ("bf16", 576, 512, {}),
        ("fp8", 576, 512, {}),
    ],
)
def test_real_shapes(mode, tolerance, dtype, head_dim, value_dim, limits):
    torch.manual_seed(0)
    cache = new_cache("cuda", dtype, 16, 1, head_dim, 500, value_dim)
    lengths, counts, scales = [1301, 5000, 333, 17], [150, 1, 4, 1], (0.037, 0.05)
    queries = [torch.randn(count, 4, head_dim).to(mode) for count in counts]
    tables, due = serve(cache, write_kv, Random(0), lengths, queries, scales, **limits)
    options = {"kernel_block_size": 16, "scales": scales, **limits}
    got = paged_attention(cache, torch.cat(queries), tables, lengths, counts, **options)
    print(f"error {mode} {dtype} {head_dim}: {error(got, due):.2g}")
    assert error(got, due) < tolerance


def test_precision_holds_over_a_long_context_in_one_program():
    """Tensor cores truncate as they accumulate, which would add up over thousands of tiles."""
    torch.manual_seed(0)
    cache, query = new_cache("cuda", "bf16", 16, 1, 32, 8192), torch.randn(2, 2, 32)
    tables, due = serve(cache, write_kv, Random(0), [131_000], [query])
    plan = plan_attention(cache, Batch.of(cache, tables, [131_000], [2]), 2, query.dtype)
    plan.passes[0] = plan.passes[0]._replace(splits=1)
    print(f"error long: {error(attend(cache, query, plan), due):.2g}")
    assert error(attend(cache, query, plan), due) < 2e-5
