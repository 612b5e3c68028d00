"""A request that the engine turned away would leave a sound deployment unchecked."""

import pytest

from sim.config.load import parse
from sim.engines.planning.plan import Features
from sim.search.check import workloads
from sim.search.check.sglang import stress
from sim.search.room import end_of, prompt_length
from sim.search.sglang_cases import SPARE_TOKENS


def scenario_of(length, second, block):
    groups = [{"kind": "full", "block_size": block}, {"block_size": block, **second}]
    config = {"groups": groups, "num_blocks": 100_000, "max_model_len": length}
    config |= {"max_num_batched_tokens": 8192, "prefix_caching": True, "policy": "priority"}
    return parse({"config": config | {"speculative": {"k": 2, "method": "ngram"}}})


SECOND_GROUPS = [{"kind": "mamba"}, {"kind": "sliding", "window": 2048}]


@pytest.mark.parametrize("second", SECOND_GROUPS)
@pytest.mark.parametrize("length", [64, 4096])
def test_each_prompt_for_vllm_fits_the_models_length(length, second):
    scenario, features = scenario_of(length, second, 1600), Features(max_loras=2, media=True)
    due = *workloads.workloads(scenario, features, True), *workloads.last_workloads(scenario.config)
    lengths = [prompt_length(request) for one in due for request in one.requests]
    assert (min(lengths), max(lengths)) == (1, length - 1)


@pytest.mark.parametrize("second", SECOND_GROUPS)
@pytest.mark.parametrize("length", [64, 4096])
def test_each_request_for_sglang_fits_the_context(length, second):
    due = stress.workloads(scenario_of(length, second, 16).config, True)
    ends = [end_of(request) for one in due for request in one.requests]
    assert length // 2 < max(ends) <= length - SPARE_TOKENS
