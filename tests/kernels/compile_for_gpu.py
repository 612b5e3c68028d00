"""Compile, for a GPU that need not be present, exactly what the launchers would launch on one.

A process that has interpreted cannot compile, so `test_compile.py` runs this as a program.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from kvsan_kernels import attention, ring, runtime, state, write, zero
from kvsan_kernels.cache import Cache

TARGET = GPUTarget("cuda", int(sys.argv[1]), 32)


def compile_instead(kernel, grid, *arguments, **constants):
    signature = dict.fromkeys(kernel.arg_names, "constexpr")
    for name, value in zip(kernel.arg_names, arguments, strict=False):
        if type(value) is int and value == 1:
            constants[name] = 1  # As a real launch specialises it.
        else:
            signature[name] = mangle_type(value)
    compiled = triton.compile(ASTSource(kernel, signature, constants), target=TARGET)
    print(kernel.__name__, len(compiled.asm["cubin"]), compiled.metadata.shared)


for module in (attention, ring, runtime, state, write, zero):
    module.launch = compile_instead
runtime.device = lambda: runtime.Device(f"sm_{TARGET.arch}", 100)

pool = torch.zeros(4, 16384, dtype=torch.uint8)
for cache, rows, options in [
    (Cache(pool, "bf16", 16, 2, 128), 1, {"window": 9, "loads": "exact"}),
    (Cache(pool, "fp8", 128, 2, 32), 9, {"chunk": 16}),
]:
    kv, keys = torch.zeros(rows, 2, cache.head_dim), torch.zeros(rows, cache.slot_elements)
    write.write_kv(cache, kv, kv, torch.arange(rows))
    query = kv.repeat(1, 2, 1)
    attention.paged_attention(cache, query, [[1]], [12], [rows], kernel_block_size=16, **options)
    ring.ring_compress(cache, 1, keys, 1, 2)
    ring.ring_write(cache, 1, keys, 1)
    zero.zero_pages(pool, torch.ones(rows, dtype=torch.int64))
    state.load_state(cache, 1)
    state.copy_page(pool, 1, 2)
