"""This package serves a pretrained model from one paged pool, at the addresses in the events.

The first 8 layers get a window of 64, or half of them in a model of fewer than 16, and layers are
grouped as vLLM groups them. A page holds 16 bf16 slots or 32 fp8 slots, and fp8 has a scale of 1.
The built-in scheduler batches 256 tokens and 4 requests a step. transformers runs all but
attention, in fp32. The sanitizer sees no tensor, and no NaN is injected.
"""
