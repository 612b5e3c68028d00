"""Published configs, which this repository does not hold. KVSAN_MODELS names their folder."""

import pytest

from sim.engines.vllm.planning.plan import parse_flags, plan, read_model
from tests.engines.vllm.planning.configs import published

# Layers by kind; bytes a token that are unbounded, windowed and in indexers; MiB of state.
EXPECTED = {
    "qwen3-8b": ({"full": 36}, 147_456, 0, 0, 0),
    "mistral-7b-swa": ({"sliding": 32}, 0, 131_072, 0, 0),
    "gemma-3-27b": ({"full": 10, "sliding": 52}, 81_920, 425_984, 0, 0),
    "gemma-4-26b-nvfp4-fp8kv": ({"full": 5, "sliding": 25}, 20_480, 204_800, 0, 0),
    "gpt-oss-20b": ({"full": 12, "sliding": 12}, 24_576, 24_576, 0, 0),
    "llama-4-scout": ({"full": 12, "chunked_local": 36}, 49_152, 147_456, 0, 0),
    "nemotron-h-56b": ({"full": 10, "mamba": 54}, 40_960, 0, 0, 438.3),
    "qwen3-next-80b": ({"full": 12, "mamba": 36}, 24_576, 0, 0, 37.7),
    # The fourth state is PLE's.
    "qwen3.8-flash-next-4layer": ({"full": 1, "ring": 1, "mamba": 4}, 2_048, 0, 64, 9.2),
    "deepseek-v3": ({"full": 61}, 70_272, 0, 0, 0),
    "deepseek-v3.2": ({"full": 61}, 70_272, 0, 8_052, 0),
}


def planned(name, flags):
    if name not in published():
        pytest.skip(f"KVSAN_MODELS holds no {name}.json")
    return plan(read_model(published()[name]), parse_flags([flags]))


@pytest.mark.parametrize("name", EXPECTED)
def test_layers_and_bytes_in_bf16(name):
    state = "--mamba-ssm-cache-dtype bfloat16" * name.startswith("nemotron")  # fp32 by default
    made = planned(name, f"--kv-cache-dtype bfloat16 {state}")
    kinds = [group.kind for group in made.groups for _ in range(group.layers)]
    cost = made.footprint
    assert EXPECTED[name] == (
        {kind: kinds.count(kind) for kind in kinds},
        cost.unbounded_per_token,
        cost.windowed_per_token,
        cost.indexer_per_token,
        round(cost.state_per_request / (1 << 20), 1),
    )
    assert made.refusal is None


@pytest.mark.parametrize(
    ("name", "flags", "block_size"),
    [
        ("qwen3-next-80b", "", 544),
        ("qwen3.8-flash-next-4layer", "--spec-method mtp --spec-tokens 5", 1616),
        (
            "qwen3.8-flash-next-4layer",
            "--spec-method mtp --spec-tokens 5 --mamba-ssm-cache-dtype bfloat16",
            848,
        ),
    ],
)
def test_the_block_sizes_of_hybrids(name, flags, block_size):
    assert planned(name, flags).state_block_size == block_size
    uncached = planned(name, f"{flags} --no-enable-prefix-caching")
    assert uncached.groups[-1].block_size == block_size
