"""Triton kernels on one shared pool of bytes. One source serves a GPU and the interpreter.

Each has a plain twin in `kvsan_reference`. Every launcher checks its indices first, and raises
`LaunchRefused` rather than touch memory outside the pool.

They are internal to kvsan. Triton's mode is fixed at its import, so without a GPU set
TRITON_INTERPRET=1 first. Offsets have 64 bits, and positions and block numbers are limited to
2**30.
"""
