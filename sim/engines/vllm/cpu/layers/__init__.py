"""The stand-in model's layers, which are vLLM's own down to the calls of their kernels."""
