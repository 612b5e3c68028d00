"""Give vLLM all that enters a cache key besides tokens, and the calls that empty its caches."""
