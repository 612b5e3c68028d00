"""Three things that look like faults, and are none."""

import pytest

import sim
from sim.config.load import parse
from tests.support import full

WITH_AND_WITHOUT_TRANSFERS = pytest.mark.parametrize("source", [None, "prefill", "host"])


def run(source, requests, design=None, **config):
    config = {"groups": [full()], "num_blocks": 16, "prefix_caching": True, **config}
    local = [request | {"remote": False} for request in requests]
    transfer = source and {"source": source}
    document = {"config": config, "design": design or {}, "transfer": transfer, "requests": local}
    return sim.run(parse(document))


@WITH_AND_WITHOUT_TRANSFERS
def test_a_hit_on_blocks_that_are_written_in_the_same_step(source):
    result = run(source, [{"prompt": [[100, 9]], "max_tokens": 2}] * 2)
    assert (result.status, result.paths["same-step-hit"]) == ("clean", 2)


@WITH_AND_WITHOUT_TRANSFERS
def test_reuse_by_compute_behind_a_stale_write(source):
    """It is freed-under-step-in-flight, but the next owner computes its prompt itself."""
    requests = [
        {"prompt": [[100, 3]], "max_tokens": 4, "stop_after": 1},
        {"prompt": [[500, 3]], "max_tokens": 1},
    ]
    design = {"release_in_flight": "as-asked"}
    result = run(source, requests, design, num_blocks=2, async_scheduling=True)
    assert (result.status, result.paths["page-reused"]) == ("clean", 1)
    assert result.stats.tokens_scheduled == 3 + 1 + 3  # The 1 is the stale write.


@WITH_AND_WITHOUT_TRANSFERS
@pytest.mark.parametrize("budget", [3, 5, 64])
def test_equal_prompts_whose_greedy_output_differs_between_batch_shapes(source, budget):
    prompt, said = [[100, 6]], ([7, 8, 9, 10, 11, 12, 13], [7, 8, 9, 20, 21, 22, 23])
    requests = [{"prompt": prompt, "max_tokens": 7, "output": output} for output in said]
    next_turns = [
        {"prompt": [*prompt, *([token, 1] for token in output)], "max_tokens": 1, "arrival": 30}
        for output in said
    ]
    result = run(source, requests + next_turns, max_num_batched_tokens=budget)
    assert result.status == "clean"
    assert result.stats.prefix_hit_tokens >= 2 * 12  # Each next turn found its own conversation.
