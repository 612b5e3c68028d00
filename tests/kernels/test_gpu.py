"""What only a GPU can show: real shapes, and the rounding of tensor cores."""

from random import Random

import pytest
import torch

from kvsan_kernels.attention import attend, paged_attention
from kvsan_kernels.batch import Batch
from kvsan_kernels.calibrate import absmax
from kvsan_kernels.plan import plan_attention
from kvsan_kernels.write import write_kv
from kvsan_reference.codecs import FORMATS
from tests.kernels.caches import error, new_cache, serve

pytestmark = pytest.mark.gpu


def test_calibration_past_32_bits():
    values = torch.zeros((1 << 31) + 5, dtype=torch.bfloat16, device="cuda")
    values[-1] = -3
    assert absmax(values) == 3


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
