"""Workloads: requests from a list, a seed or a trace, made only when they arrive."""
