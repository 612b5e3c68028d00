"""What the kernel benchmark runs. Every contender's result is checked before it is timed."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from kvsan_kernels import vllm
from kvsan_kernels.attention import attend
from kvsan_kernels.batch import Batch, Indices
from kvsan_kernels.cache import Cache
from kvsan_kernels.plan import plan_attention
from kvsan_kernels.runtime import INTERPRETED
from kvsan_kernels.write import write_kv
from kvsan_kernels.zero import Layers, zero_layers, zero_pages
from kvsan_reference.attention import dense_attention
from kvsan_reference.codecs import encode, round_trip, stored_bytes

PLACE = torch.device("cpu" if INTERPRETED else "cuda")
BLOCK_SIZE = 16
TOLERANCE = 0.01
"""Of the reference's norm. bf16 products and outputs cost about 0.003."""


class WrongResult(Exception):
    pass


class Case(NamedTuple):
    contenders: dict[str, Callable[[], object]]
    moved_bytes: int
    operations: int = 0


class Model(NamedTuple):
    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int = 0


GQA = Model(4, 1, 16) if INTERPRETED else Model(32, 8, 128)
MLA = Model(4, 1, 48, 32) if INTERPRETED else Model(16, 1, 576, 512)


def new_cache(model: Model, dtype: str, blocks: int) -> Cache:
    head_bytes = stored_bytes(model.head_dim, dtype)
    page_bytes = BLOCK_SIZE * (1 if model.value_dim else 2) * model.kv_heads * head_bytes
    pool = torch.zeros(blocks, page_bytes, dtype=torch.uint8, device=PLACE)
    return Cache(pool, dtype, BLOCK_SIZE, *model[1:])


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=PLACE)


class Requests(NamedTuple):
    """Each request's last `count` positions are queries. Its blocks lie all over the pool."""

    cache: Cache
    batch: Batch
    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor

    @classmethod
    def of(cls, model: Model, dtype: str, lengths: list[int], count: int) -> "Requests":
        widths = [-(-length // BLOCK_SIZE) for length in lengths]
        cache = new_cache(model, dtype, sum(widths))
        tables = np.split(torch.randperm(sum(widths)).numpy(), np.cumsum(widths)[:-1])
        pages = [table[:, None] * BLOCK_SIZE + np.arange(BLOCK_SIZE) for table in tables]
        slots = np.concatenate([p.flatten()[:n] for p, n in zip(pages, lengths, strict=True)])
        key, value = normal(2, len(slots), model.kv_heads, model.head_dim)
        write_kv(cache, key, None if model.value_dim else value, slots)
        value = key[..., : model.value_dim] if model.value_dim else value
        batch = Batch.of(cache, [t.tolist() for t in tables], lengths, [count] * len(lengths))
        query = normal(count * len(lengths), model.heads, model.head_dim)
        return cls(cache, batch, query, *(round_trip(x, dtype).bfloat16() for x in (key, value)))

    def check(self, name: str, got: torch.Tensor) -> None:
        """The first, a middle and the last query of the first, a middle and the last request."""
        lengths, count = self.batch.lengths, int(self.batch.counts[0])
        for request in {0, len(lengths) // 2, len(lengths) - 1}:
            for back in {0, count // 2, count - 1}:
                first, row = int(lengths[:request].sum()), (request + 1) * count - 1 - back
                seen = slice(first, first + int(lengths[request]) - back)
                due = dense_attention(self.query[row, None], self.key[seen], self.value[seen])[0]
                error = float((got[row] - due).norm() / due.norm())
                if not error < TOLERANCE:
                    raise WrongResult(f"{name} is off by {error:.2g} in request {request}")


def attention(
    model: Model, dtype: str, lengths: list[int], count: int, precise: bool = False
) -> Case:
    requests = Requests.of(model, dtype, lengths, count)
    cache, batch = requests.cache, requests.batch
    query = requests.query.float() if precise else requests.query
    plan = plan_attention(cache, batch, model.heads, query.dtype, slots_per_load=BLOCK_SIZE)
    calls: dict[str, Callable[[], torch.Tensor]] = {"kvsan": partial(attend, cache, query, plan)}
    with suppress(vllm.Unsupported):
        calls["vLLM"] = vllm.bind_attention(cache, query, batch, BLOCK_SIZE)
    for name, call in calls.items():
        requests.check(name, call())
    dense = len(set(lengths)) == 1 and count in (1, lengths[0])
    if dense and dtype == "bf16" and not (model.value_dim or precise):
        calls |= _sdpa(requests)
    pairs = sum(count * (2 * length - count + 1) // 2 for length in lengths)
    operations = 2 * pairs * model.heads * (model.head_dim + (model.value_dim or model.head_dim))
    return Case(dict(calls), sum(lengths) * cache.pool.shape[1] // BLOCK_SIZE, operations)


def _sdpa(requests: Requests) -> dict[str, Callable[[], torch.Tensor]]:
    """SDPA has no pages, so it is given dense tensors."""
    query, key, value = (
        x.view(len(requests.batch.lengths), -1, *x.shape[1:]).transpose(1, 2).contiguous()
        for x in (requests.query, requests.key, requests.value)
    )

    def call(backend: SDPBackend) -> torch.Tensor:
        with sdpa_kernel(backend):
            causal = query.shape[2] > 1
            return scaled_dot_product_attention(
                query, key, value, is_causal=causal, enable_gqa=True
            )

    backends = {"SDPA flash": SDPBackend.FLASH_ATTENTION, "SDPA cuDNN": SDPBackend.CUDNN_ATTENTION}
    calls: dict[str, Callable[[], torch.Tensor]] = {}
    for name, backend in list(backends.items())[: 1 if INTERPRETED else 2]:
        with suppress(RuntimeError):  # Not every GPU has every backend.
            requests.check(name, call(backend).transpose(1, 2).flatten(end_dim=1))
            calls[name] = partial(call, backend)
    return calls


def write(dtype: str, tokens: int) -> Case:
    cache = new_cache(GQA, dtype, tokens // BLOCK_SIZE)
    key, value = normal(2, tokens, GQA.kv_heads, GQA.head_dim)
    slots = Indices.of(torch.randperm(tokens), PLACE)
    due = encode(torch.stack([key, value], dim=1), dtype).flatten(start_dim=1)
    calls: dict[str, Callable[[], object]] = {}
    for name, kernel in {"kvsan": write_kv, "vLLM": vllm.write_kv}.items():
        cache.pool.zero_()
        with suppress(vllm.Unsupported):
            kernel(cache, key, value, slots)
            if not torch.equal(cache.pool.view(tokens, -1)[slots.tensor], due):
                raise WrongResult(f"{name} wrote other bytes than the reference")
            calls[name] = partial(kernel, cache, key, value, slots)
    return Case(calls, key.nbytes + value.nbytes + cache.pool.nbytes)


def zeroing(page_bytes: list[int], count: int) -> Case:
    """A random half of the blocks, in a layer for each page size."""
    sizes = [2 * count * page for page in page_bytes]
    memory = torch.ones(sum(sizes), dtype=torch.uint8, device=PLACE)
    pools = [layer.view(2 * count, -1) for layer in torch.split(memory, sizes)]
    blocks = Indices.of(torch.randperm(2 * count)[:count], PLACE)
    layers = Layers.of(memory, np.cumsum([0, *sizes[:-1]]), page_bytes, 2 * count)
    call = partial(zero_layers, layers) if len(pools) > 1 else partial(zero_pages, pools[0])
    call(blocks)
    if (
        any(pool[blocks.tensor].any() for pool in pools)
        or memory.count_nonzero() != sum(sizes) // 2
    ):
        raise WrongResult("kvsan zeroed other bytes than those of its pages")
    return Case({"kvsan": partial(call, blocks)}, sum(sizes) // 2)


def copy(size: int) -> Case:
    source = normal(size // 2)
    return Case({"torch": partial(torch.empty_like(source).copy_, source)}, 2 * size)
