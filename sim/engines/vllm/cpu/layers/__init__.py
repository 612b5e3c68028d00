"""The stand-in model's layers and metadata builders are vLLM's own, down to their kernels' calls.

`kernel.backend` may be flash-attn, triton, flashinfer or triton-mla, and FlashInfer need not be
installed. Mamba has the GDN or the Mamba2 builder. Rings need vLLM 0.29, and `checkpoint_alignment`
needs 0.32. Without a backend, the kernels serve any block size. With one, `kernel.block_sizes`
allows smaller ones than its own.

- The card is an A100, so FlashInfer's TRT-LLM kernels and the other MLA backends are not reached.
  Cascade attention is off, as it is by default.
- MLA goes only with full attention that is all MLA, and with Mamba, beside which it takes no
  connector. Its workspace is made small, so that a short context is cut into chunks too. How their
  outputs are merged is not checked.
- vLLM sizes a ring itself, unless its `block_size` forces a capacity. It is in bf16, and needs a
  full group of the smallest block size. Of the pooled keys, kvsan checks which tokens close a
  group, and not where they are stored.
- `checkpoint_alignment` must divide the block size.
- `shared_layers` is for full and sliding groups, and one layer stands for all that share a cache.
"""
