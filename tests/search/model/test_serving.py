"""A tiny model through the scheduler and the pool, held to transformers."""

from dataclasses import replace

import pytest

from sim.engines.layout import resolve
from sim.search.model.caches import BF16, FP8, UNZEROED, ZEROED, Shape, build_scenario, group_layers
from tests.search.model.dense import distance_from, largest_error, logits_of, noting_keys_and_values
from tests.search.model.traffic import CHURN, FP32, prompts, serve


@pytest.mark.parametrize(
    ("layers", "groups"),
    [
        (30, [range(8), range(8, 30, 3), range(9, 30, 3), range(10, 30, 3)]),
        (19, [range(8), range(8, 19)]),
        (5, [range(2), [2, 4], [3]]),
        (2, [[0], [1]]),
    ],
)
def test_layers_are_grouped_as_in_vllm(layers, groups):
    assert list(map(list, group_layers(Shape(layers, 9, 3, 64)))) == list(map(list, groups))


def test_mixed_groups_fill_pages_of_equal_bytes():
    layout = resolve(build_scenario(UNZEROED, Shape(30, 9, 3, 64), prompts(5), 1))
    assert [(g.kind, g.dtype, g.block_size, g.window, g.page_bytes) for g in layout.groups] == [
        ("sliding", "bf16", 16, 64, 16 * 2 * 3 * 64 * 2),
        *[("full", "fp8", 32, 0, 32 * 2 * 3 * 64)] * 3,
    ]


def test_an_fp32_cache_gives_the_logits_of_transformers(model):
    completions, result = serve(model, FP32)
    assert largest_error(model, FP32, completions, 2) < 1e-3
    assert (result.status, result.stats.requests_finished) == ("clean", 5)
    assert result.stats.tokens_scheduled > 10 * result.stats.steps
    assert [len(completion.tokens) for completion in completions] == [156, 103, 137, 76, 116]
    for completion in completions:
        assert completion.tokens[-6:] == logits_of(completion)[-6:].argmax(dim=1).tolist()


def test_a_bf16_cache_gives_them_with_k_and_v_rounded(model):
    completions, result = serve(model, BF16)
    assert largest_error(model, BF16, completions, 2) < 0.1
    assert result.status == "clean"


@pytest.mark.parametrize("setup", [BF16, FP8, ZEROED], ids=lambda setup: setup.name)
def test_narrow_formats_match_as_closely_once_both_sides_round_alike(model, setup):
    with noting_keys_and_values() as noted:
        completions, _ = serve(model, setup, CHURN, max_tokens=2)
    assert largest_error(model, setup, completions, 2, noted=noted) < 1e-3
    with pytest.raises(AssertionError, match="not close"):
        largest_error(model, FP32, completions, 2, noted=noted)


@pytest.mark.parametrize(
    ("setup", "windowed_layers", "window"), [(FP32, 2, 63), (FP32, 1, 64), (FP8, 2, 64)]
)
def test_the_bounds_notice_another_mask_or_format(model, setup, windowed_layers, window):
    completions, _ = serve(model, FP32, lengths=[150], max_tokens=1)
    assert largest_error(model, setup, completions, windowed_layers, window) > 0.1


def test_the_window_is_the_one_that_transformers_makes_itself(where, tmp_path):
    """Qwen3 can mix windowed and full layers, so here no mask is the tests' own."""
    from transformers import AutoModelForCausalLM

    from sim.search.model.checkpoint import load_model
    from tests.search.model.tiny import save_tiny

    name = str(save_tiny(tmp_path, "qwen3", num_hidden_layers=2))
    completions, _ = serve(load_model(name, where, 488), FP32, (150, 70), max_tokens=2)
    windowed = {"use_sliding_window": True, "sliding_window": 64}
    kinds = ["sliding_attention", "full_attention"]
    stock = AutoModelForCausalLM.from_pretrained(name, layer_types=kinds, **windowed)
    assert distance_from(stock, completions) < 1e-3


def test_a_preempted_request_is_computed_again(model):
    completions, result = serve(model, replace(FP32, num_blocks=28), (64, 62), max_tokens=8)
    assert result.stats.preemptions
    assert largest_error(model, FP32, completions, 2) < 1e-3


@pytest.mark.parametrize("model_type", ["granite", "mistral", "olmo2", "qwen2", "qwen3", "smollm3"])
def test_the_other_model_types_match_too(model_type, where, tmp_path):
    from sim.search.model.checkpoint import load_model
    from tests.search.model.tiny import save_tiny

    model = load_model(str(save_tiny(tmp_path, model_type, num_hidden_layers=2)), where, 488)
    completions, _ = serve(model, FP32, (120, 70), max_tokens=2)
    assert largest_error(model, FP32, completions, 1) < 1e-3
