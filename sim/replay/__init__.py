"""The cross-check: the same Ops on real tensors, compared with dense attention.

It keeps its own record of memory, and its kernels never learn what the sanitizer predicted.
"""
