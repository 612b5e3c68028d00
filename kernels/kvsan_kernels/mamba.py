"""The Mamba state update, with rollback.

A state is one page, shaped [channel, mode]. A token decays it, adds to it and reads it out:

    state = exp(step * a) * state + step * x * b        y = state . c

That cannot be undone, so the state after each draft goes to a block of its own. To roll back is to
start the next row from the block of the last accepted one.
"""

from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl

from kvsan_kernels.batch import Indices, Numbers, Tables, one_each, padded, records, runs
from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_kernels.codecs import decode, encode, widen
from kvsan_kernels.runtime import launch, native, steps, tile


@triton.jit
def update_kernel(
    out: tl.tensor,
    pool: tl.tensor,
    inputs: tl.tuple,
    rows: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    channels: tl.tensor,
    modes: tl.tensor,
    DTYPE: tl.constexpr,
    NATIVE: tl.constexpr,
    CHANNELS: tl.constexpr,
    MODES: tl.constexpr,
) -> None:
    """A program carries some channels of one row's state through the row's tokens."""
    xs, step_sizes, rates, bs, cs = inputs
    row = tl.program_id(0)
    channel, mode = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS), tl.arange(0, MODES)
    real_channel, real_mode = channel < channels, mode < modes
    element = channel[:, None] * modes + mode[None, :]
    mask = real_channel[:, None] & real_mode[None, :]
    source = tl.load(sources + row)
    state = tl.full([CHANNELS, MODES], 0.0, dtype=tl.float32)
    if source >= 0:
        code = tl.load(pool + source * channels * modes + element, mask=mask, other=0.0)
        state = decode(code, DTYPE, NATIVE)
    tl.debug_barrier()  # The source may be a target too.
    a = widen(tl.load(rates + channel, mask=real_channel, other=0.0))
    for token in steps(tl.load(rows + 2 * row), tl.load(rows + 2 * row + 1), 1):
        x = widen(tl.load(xs + token * channels + channel, mask=real_channel, other=0.0))
        step = widen(tl.load(step_sizes + token * channels + channel, real_channel, other=0.0))
        b = widen(tl.load(bs + token * modes + mode, mask=real_mode, other=0.0))
        c = widen(tl.load(cs + token * modes + mode, mask=real_mode, other=0.0))
        state = tl.exp(step * a)[:, None] * state + (step * x)[:, None] * b[None, :]
        y = tl.sum(state * c[None, :], axis=1)
        tl.store(out + token * channels + channel, y, mask=real_channel)
        target = tl.load(targets + token)
        if target >= 0:
            page = pool + target * channels * modes
            tl.store(page + element, encode(state, DTYPE, NATIVE), mask=mask)


@dataclass(frozen=True)
class StateBatch:
    """Row `i` has `counts[i]` tokens, and starts from the state in `previous[i][accepted[i]]`.

    `previous[i]` is the `targets[i]` of the request's last step, or empty for a state of zeros.
    `targets[i]` takes the states after the row's last tokens: one before its drafts, then one each.
    """

    rows: torch.Tensor
    sources: Indices
    targets: Indices
    """For each token; -1 where the state is not kept."""

    @classmethod
    def of(
        cls, cache: Cache, counts: Numbers, previous: Tables, accepted: Numbers, targets: Tables
    ) -> "StateBatch":
        (earlier, offered), (later, kept) = padded(previous, -1), padded(targets, -1)
        count, offered, drafts, kept = one_each(
            counts=counts, previous=offered, accepted=accepted, targets=kept
        )
        if ((drafts < 0) | (drafts >= np.maximum(offered, 1))).any():
            raise LaunchRefused("more drafts are accepted than the last step left states for")
        if (kept > count).any():
            raise LaunchRefused("a row has more targets than tokens")
        device, stop = cache.pool.device, count.cumsum()
        source = earlier[np.arange(len(count)), drafts]
        row, place = runs(kept)
        written = later[row, place]
        Indices.of(np.r_[source[offered > 0], written], torch.device("cpu")).within(
            "block", len(cache.pool)
        )
        # A row may overwrite its own source, unless another row reads that too.
        readers = np.sort(source)
        reads = readers.searchsorted(written, "right") - readers.searchsorted(written, "left")
        if len(np.unique(written)) < len(written) or (reads > (source[row] == written)).any():
            raise LaunchRefused(
                "a block is written twice, or written by one row and read by another"
            )
        target = np.full(count.sum(), -1)
        target[(stop - kept)[row] + place] = written
        rows = records([stop - count, stop], device)
        return cls(rows, Indices.of(source, device), Indices.of(target, device))


def update_states(
    cache: Cache,
    batch: StateBatch,
    x: torch.Tensor,
    step: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor,
) -> torch.Tensor:
    """`x`, `step` and the result are [token, channel]; `b` and `c` [token, mode]; `a` [channel]."""
    cache.require_elementwise("a state")
    tokens, channels, modes = len(batch.targets.tensor), len(a), b.shape[-1]
    shapes = [(tokens, channels), (tokens, channels), (channels,), (tokens, modes), (tokens, modes)]
    if [tensor.shape for tensor in (x, step, a, b, c)] != shapes:
        raise LaunchRefused(f"x, step, a, b and c must have the shapes {shapes}")
    if channels * modes != cache.block_size * cache.slot_elements:
        raise LaunchRefused(f"a state of {channels} x {modes} does not fill a page")
    out = torch.empty(tokens, channels, dtype=torch.float32, device=cache.pool.device)
    all_modes = triton.next_power_of_2(modes)
    some = tile(channels, gpu=2048 // all_modes, interpreter=(1 << 16) // all_modes)
    launch(
        update_kernel,
        (len(batch.rows), triton.cdiv(channels, some)),
        out,
        cache.elements,
        tuple(map(cache.operand, (x, step, a, b, c))),
        batch.rows,
        batch.sources.within("block", len(cache.pool), least=-1),
        batch.targets.within("block", len(cache.pool), least=-1),
        channels,
        modes,
        DTYPE=cache.dtype,
        NATIVE=native(cache.dtype),
        CHANNELS=some,
        MODES=all_modes,
    )
    return out
