"""The default model, if it is already on this machine. Nothing here downloads it.

The thorough tests give these figures, and -s shows them. Over the 1,967 positions of five needles,
the logits differ from those of transformers' eager attention by at most 1e-4 in fp32, and by 4.9e-5
in bf16 if both sides round the same K and V. If each rounds its own they differ by 0.18, which
misses the target of 0.1. That is rounding noise: transformers' own SDPA differs by 0.23 there, and
both sides pick the same 40 answer tokens.
"""

import json
import os
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from sim.cli.model import DEFAULT_MODEL
from sim.search.model.caches import BF16, UNZEROED, ZEROED
from tests.search.model.dense import (
    dense_logits,
    dense_network,
    distance_from,
    largest_error,
    logits_of,
    noting_keys_and_values,
)
from tests.search.model.traffic import FP32
from tests.support import command

THOROUGH = os.environ.get("KVSAN_PROFILE") == "thorough"


@pytest.fixture(scope="module")
def pretrained(where):
    from sim.search.model.checkpoint import load_model

    weights = try_to_load_from_cache(DEFAULT_MODEL, "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip(f"{DEFAULT_MODEL} is not downloaded: `python -m sim needle` fetches it")
    return load_model(str(Path(weights).parent), where, 488)


def test_a_stale_page_loses_the_code_and_zeroing_finds_it(pretrained):
    from sim.search.model.needles import make_needles
    from sim.search.model.retrieval import run_trial

    needles = make_needles(pretrained, 1, seed=0)
    (lost,), (found,) = (run_trial(pretrained, s, needles).answers for s in (UNZEROED, ZEROED))
    assert (lost.found, lost.nan.foreseen) == (False, True)
    assert (found.text, found.found, found.nan) == (f" {found.code}.", True, None)


def served(model, setup):
    from sim.search.model.needles import make_needles
    from sim.search.model.serving import serve

    prompts = [needle.prompt for needle in make_needles(model, 5 if THOROUGH else 1, seed=0)]
    return serve(model, setup, prompts, 8, keep_logits=True)[0]


def test_an_fp32_cache_gives_the_logits_of_transformers(pretrained):
    completions = served(pretrained, FP32)
    error = largest_error(pretrained, FP32, completions, windowed_layers=8)
    print(f"\nfp32: {error:.2g} at most, over {sum(len(c.logits) for c in completions)} positions")
    assert error < 1e-3


def test_a_bf16_cache_differs_from_transformers_only_in_which_way_values_round(pretrained):
    with noting_keys_and_values() as noted:
        completions = served(pretrained, BF16)
    network = dense_network(pretrained.name, BF16, windowed_layers=8)
    pinned = distance_from(network, completions, noted)
    print(f"\nbf16, rounded alike: {pinned:.2g} at most")
    largest, means = {"kvsan": [], "sdpa": []}, {"kvsan": [], "sdpa": []}
    for completion in completions:
        eager = dense_logits(network, completion)
        sdpa = dense_logits(network, completion, sdpa=True)
        for name, logits in (("kvsan", logits_of(completion)), ("sdpa", sdpa)):
            error = (logits - eager).abs()
            largest[name].append(round(float(error.max()), 3))
            means[name].append(round(float(error.mean()), 4))
        assert eager[-8:].argmax(dim=1).tolist() == completion.tokens[-8:]
    print(f"bf16, rounded apart, against eager, by prompt: largest {largest}, mean {means}")
    assert pinned < 1e-3
    assert sum(means["kvsan"]) < 1.5 * sum(means["sdpa"])


def test_the_unzeroed_mixed_cache_collapses_and_zeroing_restores_it(pretrained):
    ran = command(f"needle {pretrained.name} --needles {12 if THOROUGH else 1} --json")
    caches = json.loads(ran.out)["caches"]
    print("", *(f"{cache['name']}: {cache['score']:.2f}" for cache in caches), sep="\n")
    bf16, fp8, unzeroed, zeroed = (cache["score"] for cache in caches)
    assert (ran.status, min(bf16, fp8, zeroed) >= 0.9, unzeroed <= 0.25) == (0, True, True)
    statuses = [cache["sanitizer"]["status"] for cache in caches]
    assert statuses == ["clean", "clean", "findings", "clean"]
