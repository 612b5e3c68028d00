"""vLLM's own start-up runs here, in a process of its own, with its tensors on the meta device."""
