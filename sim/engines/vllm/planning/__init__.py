"""Ask a release of vLLM how it would lay out the KV cache of a deployment."""
