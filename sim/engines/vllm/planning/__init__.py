"""The planner derives vLLM's cache layout from a model's config and `vllm serve` flags."""
