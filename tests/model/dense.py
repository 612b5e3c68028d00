"""The truth for logits: transformers' own eager attention on one whole sequence, with no pages."""

import sys

STORED_AS = {"fp32": "float32", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}


def dense_network(name, setup, windowed_layers, window):
    """Each layer gets its mask, and K (after its rotation) and V rounded as its cache rounds."""
    import torch
    from transformers import AttentionInterface, AutoModelForCausalLM

    def attention(module, query, key, value, attention_mask, **keywords):
        tokens, sliding = query.shape[2], module.layer_idx < windowed_layers
        distance = torch.arange(tokens)[:, None] - torch.arange(tokens)
        seen = (distance >= 0) & (distance < (window if sliding else tokens))
        mask = torch.where(seen, 0.0, -torch.inf)[None, None]
        dtype = getattr(torch, STORED_AS[setup.sliding_dtype if sliding else setup.full_dtype])
        key, value = key.to(dtype).float(), value.to(dtype).float()
        eager = sys.modules[type(module).__module__].eager_attention_forward
        return eager(module, query, key, value, mask, **keywords)

    AttentionInterface.register("dense", attention)
    return AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="dense"
    )


def logits_of(completion):
    import torch

    return torch.stack([completion.logits[at] for at in range(len(completion.tokens) - 1)])


def distance_from(network, completions):
    """The largest, over every position and word, with `network` fed the tokens that were served."""
    import torch

    def distance(completion):
        truth = network(torch.tensor([completion.tokens[:-1]]), use_cache=False).logits[0]
        return (logits_of(completion) - truth).abs().max()

    with torch.inference_mode():
        return float(torch.stack(list(map(distance, completions))).max())  # NaN stays NaN.


def largest_error(model, setup, completions, windowed_layers, window=64):
    return distance_from(dense_network(model.name, setup, windowed_layers, window), completions)
