"""vLLM is given all that enters a cache key besides tokens, and the calls that empty its caches.

Adapters, media, `prompt_embeds`, `weights` and `[[calls]]` run through vLLM's own code. kvsan
stands in for the LoRA kernels, the media processor and encoder, the CuMem allocator, and an
operator who lets the engine come to rest before new weights. Where a release has
`--encoder-cache-size` and prefill is chunked, the encoder cache is as large as the longest item.

A hit across identities is a wrong read. A token that gets another adapter, item or offset, or the
encoder output of older weights, is a wrong input.

- One media id in two lengths cannot be checked, nor `prompt_embeds` with EAGLE, nor `[[calls]]`,
  `weights` or `load_inplace` with a prefill node.
- Sleep loses only the KV cache, and not weights, adapters or other buffers.
- New weights at an adapter's old path, adapters on the encoder, and prompts that mix ids and
  embeddings are not tried.
"""
