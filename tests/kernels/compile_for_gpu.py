"""Compile, for GPUs that need not be present, exactly what the launchers would launch on them.

A process that has interpreted cannot compile, so `test_compile.py` runs this as a program.
It prints a line of JSON for each kernel. KVSAN_PROFILE=thorough tries more formats and head sizes.
"""

import json
import os
import sys
from itertools import product

import torch

from kvsan_kernels import attention, calibrate, mamba, offsets, ring, state, transfer, write, zero
from kvsan_reference.codecs import FORMATS
from tests.kernels.absent_gpu import pretend, resources
from tests.kernels.caches import new_cache

MODES = {
    "decode": (1, torch.bfloat16),
    "prefill": (512, torch.bfloat16),
    "precise": (1, torch.float32),
}
ATTENTION = [
    ("decode", "bf16", 128, 0, 0),
    ("decode", "fp8", 128, 0, 0),
    ("decode", "int8", 64, 0, 9),
    ("decode", "bf16", 576, 512, 0),
    ("prefill", "bf16", 128, 0, 0),
    ("precise", "nvfp4", 128, 0, 9),
]
if os.environ.get("KVSAN_PROFILE") == "thorough":
    HEADS = [(64, 0, 9), (256, 0, 0), (576, 512, 0)]
    CACHES = [*product(FORMATS, [(128, 0, 0)]), *product(["bf16", "fp8"], HEADS)]
    ATTENTION = [(mode, dtype, *head) for mode in MODES for dtype, head in CACHES]


def launch_everything():
    """Yields a name after each case."""
    for mode, dtype, head_dim, value_dim, window in ATTENTION:
        count, query_type = MODES[mode]
        cache = new_cache("cpu", dtype, 16, 1 if value_dim else 8, head_dim, 2, value_dim)
        query = torch.zeros(count, 16 if value_dim else 32, head_dim, dtype=query_type)
        batch = [[1] * 256], [4096], [count]
        attention.paged_attention(cache, query, *batch, kernel_block_size=16, window=window)
        yield f"{mode} {dtype} {head_dim}"
    rows = torch.zeros(2, 8, 128, dtype=torch.bfloat16)
    for dtype in FORMATS:
        write.write_kv(new_cache("cpu", dtype, 16, 8, 128), rows, rows, [1, 2])
        yield f"write {dtype}"
    cache = new_cache("cpu", "fp8_e4m3fnuz", 16, 8, 128)
    rings = ring.RingBatch.of(cache, [1], [1], [4], 4)
    ring.compress_rows(cache, rings, torch.zeros(4, cache.slot_elements))
    state.copy_pages(cache.pool, state.Copies.of([1], [2], cache.pool.device))
    zero.zero_pages(cache.pool, [1])
    zero.zero_layers(zero.Layers.of(cache.pool.view(-1), [0, 1 << 16], [16384, 4608], 2), [1])
    pages = cache.pool.view(len(cache.pool), 32, -1)
    transfer.transfer_pages(pages, pages.clone(), transfer.Pairs.of([1], [2], pages.device))
    offsets.last_offsets(8, 1 << 30, 32, "cpu")
    calibrate.absmax_on_device(rows)
    x, b = torch.zeros(1, 256), torch.zeros(1, 128)
    mamba.update_states(cache, mamba.StateBatch.of(cache, [1], [[1]], [0], [[2]]), x, x, x[0], b, b)
    yield "others"


for arch in sys.argv[1:]:
    with pretend(arch) as compiled:
        for case in launch_everything():
            for kernel in compiled:
                print(json.dumps({"arch": arch, "case": case, **resources(kernel)}), flush=True)
            compiled.clear()
