"""Triton kernels on one shared pool of bytes. One source serves a GPU and the interpreter.

Each has a plain twin in `kvsan_reference`. Every launcher checks its indices first, and raises
`LaunchRefused` rather than touch memory outside the pool.
"""
