"""vLLM 0.33.0's own counts on public traces. docs/performance.md says where to put them."""

import os

import pytest

import sim
from tests.support import ROOT


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("azure-full", (17_264, 2_737_372, 0, 0)),
        ("azure-hybrid", (17_264, 2_737_372, 0, 0)),
        ("mooncake-full", (7_982, 7_054_386, 255_488, 7)),
        ("mooncake-hybrid", (8_363, 7_050_321, 254_976, 0)),
    ],
)
def test_steps_tokens_hits_and_preemptions(name, counts):
    scenario = sim.load(ROOT / f"benchmarks/{name}.toml")
    if not os.path.exists(scenario.workload.trace):
        pytest.skip("the public traces are not in benchmarks/traces")
    result = sim.run(scenario)
    stats = result.stats
    assert result.status == "clean"
    assert (
        stats.steps,
        stats.tokens_scheduled,
        stats.prefix_hit_tokens,
        stats.preemptions,
    ) == counts
