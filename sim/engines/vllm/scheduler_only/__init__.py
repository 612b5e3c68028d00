"""The engine `vllm-scheduler` runs vLLM's scheduler in front of kvsan's own worker."""
