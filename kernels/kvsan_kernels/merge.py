"""The end of attention. Programs that split one context leave partial softmaxes to be merged."""

import torch
import triton
import triton.language as tl

from kvsan_kernels.heads import Shape
from kvsan_kernels.plan import load_item
from kvsan_kernels.runtime import launch


@triton.jit
def finish(
    out: tl.tensor,
    partials: tl.tuple,
    softmax: tl.tuple,
    row_index: tl.tensor,
    real: tl.tensor,
    v_scale: tl.tensor,
    SHAPE: tl.constexpr,
) -> None:
    highest, total, weighted = softmax
    channel = tl.arange(0, SHAPE.channels)[None, :]
    if partials is None:
        mask = real[:, None] & (channel < SHAPE.value_dim)
        result = weighted * (v_scale / total)[:, None]
        tl.store(out + row_index[:, None] * SHAPE.value_dim + channel, result, mask=mask)
    else:
        row = tl.program_id(0).to(tl.int64) * real.shape[0] + tl.arange(0, real.shape[0])
        part = row * tl.num_programs(1) + tl.program_id(1)
        tl.store(partials[0] + part, highest, mask=real)
        tl.store(partials[1] + part, total, mask=real)
        tl.store(partials[2] + part[:, None] * SHAPE.channels + channel, weighted, real[:, None])


@triton.jit(do_not_specialize=["splits"])
def merge_kernel(
    out: tl.tensor,
    partials: tl.tuple,
    work: tl.tensor,
    splits: tl.tensor,
    v_scale: tl.tensor,
    SHAPE: tl.constexpr,
    SPLITS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """A program merges some channels of one row."""
    _, kv_head, first_row, first_query, queries, _, _ = load_item(work)
    row = first_row + tl.program_id(1)
    if row >= queries * SHAPE.queries_per_kv:
        return
    split, channel = tl.arange(0, SPLITS), tl.program_id(2) * CHANNELS + tl.arange(0, CHANNELS)
    part = (tl.program_id(0).to(tl.int64) * tl.num_programs(1) + tl.program_id(1)) * splits + split
    used = split < splits
    highest = tl.load(partials[0] + part, mask=used, other=-1e30)
    total = tl.load(partials[1] + part, mask=used, other=0.0)
    sums = partials[2] + part[:, None] * SHAPE.channels + channel[None, :]
    weighted = tl.load(sums, mask=used[:, None], other=0.0)
    # A split that saw only masked slots has weight 0, and still passes its NaN on.
    weight = tl.exp2(highest - tl.max(highest))
    result = tl.sum(weighted * weight[:, None], axis=0) * (v_scale / tl.sum(total * weight))
    token = (first_query + row // SHAPE.queries_per_kv).to(tl.int64)
    first_head = (token * SHAPE.kv_heads + kv_head) * SHAPE.queries_per_kv
    row_index = first_head + row % SHAPE.queries_per_kv
    tl.store(out + row_index * SHAPE.value_dim + channel, result, mask=channel < SHAPE.value_dim)


def scratch(work: torch.Tensor, rows: int, splits: int, shape: Shape) -> tuple[torch.Tensor, ...]:
    """Each split's highest score, total weight and weighted sum of values."""
    parts = len(work), rows, splits
    sizes = parts, parts, (*parts, shape.channels)
    return tuple(work.new_empty(size, dtype=torch.float32) for size in sizes)


def merge_splits(
    out: torch.Tensor,
    partials: tuple[torch.Tensor, ...],
    work: torch.Tensor,
    v_scale: float,
    shape: Shape,
) -> None:
    programs, rows, splits = partials[0].shape
    channels = min(shape.channels, 128)
    launch(
        merge_kernel,
        (programs, rows, shape.channels // channels),
        out,
        partials,
        work,
        splits,
        v_scale,
        SHAPE=shape,
        SPLITS=8 if splits <= 8 else triton.next_power_of_2(splits),
        CHANNELS=channels,
    )
