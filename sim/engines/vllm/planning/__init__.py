"""`kvsan check` asks a release of vLLM how it would lay out the KV cache of a deployment.

vLLM's parser, config checks, model classes and engine core start on the meta device, for one rank
of each pipeline stage. kvsan stands in for the card's properties, the GPU libraries, the other
ranks, the tokenizer and the connector. A refusal counts only if vLLM raised it on purpose, and
consulted no missing package or stand-in library just before. No release's `main` is called, so the
few checks that only that makes are left out.

kvsan reads the model's config, the quantisation files beside it, and the names of its tensors, and
likewise a drafter's. A model that ships its own config class is read without it, and a note says
so. Answers are kept under the model's files, the flags and the code of both programs.

One fault comes from a table, since it lies in a kernel: FlashInfer's pages above 128 on Blackwell,
under vLLM 0.26 and 0.27. For ascend, vLLM plans as for a Hopper card with blocks of 128, and kvsan
adds the rule that a quantised cache needs static scales.
"""
