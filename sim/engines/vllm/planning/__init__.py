"""From a model config and `vllm serve` flags to the cache layout that vLLM would build."""
