"""A second opinion: the installed vLLM's own Triton write and attention, behind our signatures."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
import triton

from kvsan_kernels.batch import Array, Batch, Indices, Numbers, Tables, on_host, runs
from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_kernels.plan import slots_per_load_of
from kvsan_kernels.runtime import INTERPRETED
from kvsan_kernels.vllm_loader import Unsupported, bind, capability, installed, load
from kvsan_kernels.write import require_rows

__all__ = ["FORMATS", "TOLERANCE", "Unsupported", "installed", "paged_attention", "write_kv"]

TOLERANCE = 2e-4
"""Of an output row's RMS, for fp32 queries, against float64 on the same rounded K and V."""

FORMATS = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp8": torch.float8_e4m3fn,
}

_WRITE, _ATTENTION = "triton_reshape_and_cache_flash", "triton_unified_attention"

# vLLM's Triton backend splits each context 16 ways when a launch has at most 128 programs.
_SEGMENTS, _FEW_PROGRAMS = 16, 128


def write_kv(
    cache: Cache,
    key: torch.Tensor,
    value: torch.Tensor | None,
    slots: Numbers | Indices,
    scales: tuple[float, float] = (1.0, 1.0),
) -> None:
    """As `kvsan_kernels.write.write_kv`, except that bf16 and fp16 overflow to Inf."""
    caches = _halves(cache, cache.block_size, scales)
    checked = Indices.of(slots, cache.pool.device)
    mapping = checked.within("slot", cache.slots, least=-1)
    require_rows(cache, key, value, len(mapping))
    assert value is not None
    rows, divisors = [], []
    for tensor, scale in zip((key, value), scales, strict=True):
        row, divisor = _operand(cache, tensor), _scalar(cache.pool.device, scale)
        if not INTERPRETED and math.frexp(scale)[0] != 0.5:
            # vLLM's division is approximate on a GPU, and would now and then give another code.
            row, divisor = row / divisor, _scalar(cache.pool.device, 1.0)
        rows.append(row)
        divisors.append(divisor)
    dtype = "fp8" if cache.dtype == "fp8" else "auto"
    bind(_WRITE, _WRITE, *rows, *caches, mapping, dtype, *divisors)()


def paged_attention(
    cache: Cache,
    query: torch.Tensor,
    tables: Tables,
    lengths: Numbers,
    query_counts: Numbers,
    *,
    kernel_block_size: int,
    loads: str = "exact",
    tile: int = 0,
    window: int = 0,
    chunk: int = 0,
    scales: tuple[float, float] = (1.0, 1.0),
) -> torch.Tensor:
    """As `kvsan_kernels.attention.paged_attention`, which it matches under exact loads."""
    slots_per_load_of(cache, kernel_block_size, loads, tile)
    if loads != "exact":
        raise Unsupported(f"vLLM's attention masks at the load, so it has no {loads} loads")
    batch = Batch.of(cache, tables, lengths, query_counts)
    out = bind_attention(cache, query, batch, kernel_block_size, window, chunk, scales)()
    return out.bfloat16() if query.dtype == torch.bfloat16 else out


def bind_attention(
    cache: Cache,
    query: torch.Tensor,
    batch: Batch,
    kernel_block_size: int,
    window: int = 0,
    chunk: int = 0,
    scales: tuple[float, float] = (1.0, 1.0),
) -> Callable[[], torch.Tensor]:
    """Prepare what vLLM's backend would. The result launches, and does nothing else."""
    block_size = math.gcd(kernel_block_size, chunk)
    keys, values = _halves(cache, block_size, scales)
    tokens, heads, head_dim = query.shape
    if tokens != batch.counts.sum() or heads % cache.kv_heads or head_dim != cache.head_dim:
        raise LaunchRefused(f"queries of shape {tuple(query.shape)} do not fit the batch or cache")
    if min(window, chunk) < 0:
        raise LaunchRefused("a window or a chunk cannot be negative")
    if head_dim <= 8 and not INTERPRETED:
        raise Unsupported("vLLM's attention needs more than 8 channels on a GPU")
    module, device = load(_ATTENTION), cache.pool.device
    table, lengths, counts = _requests(cache, batch, block_size, chunk)
    query = _operand(cache, query)
    out = torch.empty_like(query)
    arguments = {
        "cu_seqlens_q": torch.tensor(np.r_[0, counts.cumsum()], device=device).int(),
        "max_seqlen_q": int(counts.max(initial=1)),
        "seqused_k": torch.tensor(lengths, device=device).int(),
        "max_seqlen_k": int(lengths.max(initial=1)),
        "softmax_scale": head_dim**-0.5,
        "causal": True,
        "window_size": (window - 1, 0),
        "block_table": torch.tensor(table, device=device).int(),
        "softcap": 0,
        "q_descale": None,
        "k_descale": _scalar(cache.pool.device, scales[0]),
        "v_descale": _scalar(cache.pool.device, scales[1]),
        "kv_quant_mode": module.KVQuantMode["FP8_PER_TENSOR" if cache.dtype == "fp8" else "NONE"],
    }
    if not INTERPRETED and counts.max(initial=1) <= 8:
        partial = torch.empty(2, tokens, heads, _SEGMENTS, device=device)
        arguments |= {
            "seq_threshold_3D": _FEW_PROGRAMS // cache.kv_heads,
            "num_par_softmax_segments": _SEGMENTS,
            "softmax_segm_max": partial[0],
            "softmax_segm_expsum": partial[1],
            "softmax_segm_output": partial.new_empty(
                tokens, heads, _SEGMENTS, triton.next_power_of_2(head_dim)
            ),
        }
    kernel = bind(_ATTENTION, "unified_attention", query, keys, values, out, **arguments)

    def launch() -> torch.Tensor:
        kernel()
        return out

    return launch


def _requests(cache: Cache, batch: Batch, block_size: int, chunk: int) -> tuple[Array, ...]:
    """Tables of kernel blocks, lengths and counts. As in vLLM, each chunk is a request."""
    chunk = chunk or int(batch.lengths.max(initial=1))
    computed = batch.lengths - batch.counts
    request, place = runs((batch.lengths - 1) // chunk - computed // chunk + 1)
    start = (computed[request] // chunk + place) * chunk
    stop = np.minimum(start + chunk, batch.lengths[request])
    # The kernel's last tile, of up to 128 positions, looks up columns past the request's end too.
    offsets = np.arange(0, (stop - start).max(initial=0) + 128, block_size)
    position = np.minimum(start[:, None] + offsets, stop[:, None] - 1)
    blocks = on_host(batch.tables.within("block", len(cache.pool)))
    slots = blocks[request[:, None], position // cache.block_size] * cache.block_size
    table = (slots + position % cache.block_size) // block_size
    return table, stop - start, stop - np.maximum(start, computed[request])


def _halves(cache: Cache, block_size: int, scales: tuple[float, float]) -> tuple[torch.Tensor, ...]:
    """K and V as vLLM takes them: strided views of the pool, [block, slot, head, channel]."""
    if cache.value_dim or cache.dtype not in FORMATS:
        raise Unsupported(
            f"vLLM's kernels take no {'MLA' if cache.value_dim else cache.dtype} cache"
        )
    if cache.dtype != "fp8" and tuple(scales) != (1, 1):
        raise Unsupported(f"vLLM's kernels do not scale {cache.dtype}")
    if cache.dtype == "fp8" and capability() < 89:
        raise Unsupported("vLLM's kernels need sm_89 or later for fp8")
    shape = -1, block_size, 2, cache.kv_heads, cache.head_dim
    return cache.pool.view(FORMATS[cache.dtype]).view(shape).unbind(dim=2)


def _operand(cache: Cache, tensor: torch.Tensor) -> torch.Tensor:
    """The interpreter cannot compute in bf16."""
    return cache.operand(tensor.float() if INTERPRETED else tensor)


@lru_cache(maxsize=256)
def _scalar(device: torch.device, number: float) -> torch.Tensor:
    return torch.full([1], number, dtype=torch.float32, device=device)
