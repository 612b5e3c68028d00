"""Random prompts, in batches so small that prefills are cut up and mixed with decodes."""

from dataclasses import replace
from random import Random

from sim.search.model.caches import Setup

FP32 = Setup("fp32", "fp32", "fp32")

CHURN = (203, 104, 67, 35, 99, 3, 131, 37)
"""Prompt lengths under which pages pass between groups, and between requests."""


def prompts(*lengths):
    random = Random(0)
    return [random.choices(range(2, 258), k=length) for length in lengths]


def serve(model, setup, lengths=(150, 97, 131, 70, 110), max_tokens=6):
    from sim.search.model import serving

    small = replace(setup, batched_tokens=100, sequences=3)
    return serving.serve(model, small, prompts(*lengths), max_tokens, keep_logits=True)


def harmed(completions):
    """Judged by the logits alone."""
    return {
        completion.request
        for completion in completions
        if not all(logits.isfinite().all() for logits in completion.logits.values())
    }
