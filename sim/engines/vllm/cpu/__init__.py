"""This package runs in a process of its own, in which vLLM takes a CPU for a GPU."""
