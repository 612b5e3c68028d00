"""The default model, if it is already on this machine. Nothing here downloads it.

The thorough tests give the figures of docs/real-model.md, and -s shows them.
"""

import json
import os
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from sim.cli.model import DEFAULT_MODEL
from sim.model.caches import BF16, UNZEROED, ZEROED
from tests.model.dense import largest_error
from tests.model.traffic import FP32
from tests.support import command

thorough = pytest.mark.skipif(
    os.environ.get("KVSAN_PROFILE") != "thorough", reason="takes minutes: KVSAN_PROFILE=thorough"
)


@pytest.fixture(scope="module")
def pretrained(where):
    from sim.model.checkpoint import load_model

    weights = try_to_load_from_cache(DEFAULT_MODEL, "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip(f"{DEFAULT_MODEL} is not downloaded: `python -m sim needle` fetches it")
    return load_model(str(Path(weights).parent), where, 488)


def test_a_stale_page_loses_the_code_and_zeroing_finds_it(pretrained):
    from sim.model.needles import make_needles
    from sim.model.retrieval import run_trial

    needles = make_needles(pretrained, 1, seed=0)
    (lost,), (found,) = (run_trial(pretrained, s, needles).answers for s in (UNZEROED, ZEROED))
    assert (lost.found, lost.nan.foreseen) == (False, True)
    assert (found.text, found.found, found.nan) == (f" {found.code}.", True, None)


@thorough
@pytest.mark.parametrize(("setup", "bound"), [(FP32, 1e-3), (BF16, 0.1)], ids=["fp32", "bf16"])
def test_the_logits_are_those_of_transformers(pretrained, setup, bound):
    from sim.model.needles import make_needles
    from sim.model.serving import serve

    prompts = [needle.prompt for needle in make_needles(pretrained, 5, seed=0)]
    completions, result = serve(pretrained, setup, prompts, 8, keep_logits=True)
    error = largest_error(pretrained, setup, completions, windowed_layers=8)
    print(f"\n{setup.name}: {error:.2g} at most, over {result.stats.tokens_scheduled:,} positions")
    assert error < bound


@thorough
def test_the_unzeroed_mixed_cache_collapses_and_zeroing_restores_it(pretrained):
    ran = command(f"needle {pretrained.name} --json")
    caches = json.loads(ran.out)["caches"]
    print("", *(f"{cache['name']}: {cache['score']:.2f}" for cache in caches), sep="\n")
    bf16, fp8, unzeroed, zeroed = (cache["score"] for cache in caches)
    assert (ran.status, min(bf16, fp8, zeroed) >= 0.9, unzeroed <= 0.25) == (0, True, True)
    statuses = [cache["sanitizer"]["status"] for cache in caches]
    assert statuses == ["clean", "clean", "findings", "clean"]
