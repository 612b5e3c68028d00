"""The truth for logits: transformers' own attention on one whole sequence, with no pages."""

import sys
from collections import defaultdict
from contextlib import contextmanager
from unittest import mock

STORED_AS = {"fp32": "float32", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}


def dense_network(name, setup, windowed_layers, window=64):
    """Each layer gets its mask, and K (after its rotation) and V rounded as its cache rounds.

    A call may pass `sdpa=True` for transformers' other attention. It may pass as `served` one
    request's `noting_keys_and_values`: they must be its own but for fp32's noise, and are rounded
    in their place, so that no value near a boundary rounds up on one side and down on the other.
    """
    import torch
    from transformers import AttentionInterface, AutoModelForCausalLM
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    def attention(module, query, key, value, attention_mask, sdpa=False, served=None, **keywords):
        tokens, sliding = query.shape[2], module.layer_idx < windowed_layers
        distance = torch.arange(tokens)[:, None] - torch.arange(tokens)
        seen = (distance >= 0) & (distance < (window if sliding else tokens))
        mask = torch.where(seen, 0.0, -torch.inf)[None, None]
        stored = torch.stack([key, value])
        if served:
            theirs = torch.cat(served[module.layer_idx], dim=1).transpose(1, 2)[:, None]
            torch.testing.assert_close(theirs, stored, rtol=0, atol=1e-3)
            stored = theirs
        dtype = getattr(torch, STORED_AS[setup.sliding_dtype if sliding else setup.full_dtype])
        eager = sys.modules[type(module).__module__].eager_attention_forward
        attend = sdpa_attention_forward if sdpa else eager
        return attend(module, query, *stored.to(dtype).float(), mask, **keywords)

    AttentionInterface.register("dense", attention)
    return AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="dense"
    )


@contextmanager
def noting_keys_and_values():
    """Yields what is handed to the pool, before any rounding: by request, layer and row."""
    import torch

    from sim.search.model.serving import ModelRunner

    noted, attend = defaultdict(lambda: defaultdict(list)), ModelRunner.attend

    def noting(self, layer, query, key, value):
        rows = self.writes[0]
        parts = torch.stack([key, value]).cpu().split([row.stop - row.start for row in rows], 1)
        for row, part in zip(rows, parts, strict=True):
            noted[row.request.id][layer].append(part)
        return attend(self, layer, query, key, value)

    with mock.patch.object(ModelRunner, "attend", noting):
        yield noted


def logits_of(completion):
    import torch

    return torch.stack([completion.logits[at] for at in range(len(completion.tokens) - 1)])


def dense_logits(network, completion, **keywords):
    """With `network` fed the tokens that were served."""
    import torch

    with torch.inference_mode():
        tokens = torch.tensor([completion.tokens[:-1]])
        return network(tokens, use_cache=False, **keywords).logits[0]


def distance_from(network, completions, noted=None):
    """The largest, over every position and word."""
    import torch

    def distance(completion):
        pinned = {"served": noted[completion.request]} if noted else {}
        return (logits_of(completion) - dense_logits(network, completion, **pinned)).abs().max()

    return float(torch.stack(list(map(distance, completions))).max())  # NaN stays NaN.


def largest_error(model, setup, completions, windowed_layers, window=64, noted=None):
    network = dense_network(model.name, setup, windowed_layers, window)
    return distance_from(network, completions, noted)
