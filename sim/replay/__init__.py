"""The cross-check replays a run's events on real tensors, and compares with dense attention.

It keeps its own record of memory, and its kernels never learn what the sanitizer predicted.
The recorder turns events into actions, and a stream plays those. Begin at check.py.
"""
