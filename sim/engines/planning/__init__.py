"""Ask an engine's own start-up how it would lay out the KV cache. All engines share these parts."""
