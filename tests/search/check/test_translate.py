"""What the stand-in model cannot have of a plan is unchecked, wherever it could matter."""

from types import SimpleNamespace

import pytest

from sim.engines.planning.plan import Features
from sim.search.check.vllm.translate import Translation, _loads


def group(indexer=None):
    return SimpleNamespace(dtype="bf16", indexer_dtype=indexer, backend="FLASH_ATTN")


@pytest.mark.parametrize(
    ("groups", "is_zeroed", "gaps"),
    [
        ([group("fp8"), group()], False, 1),
        ([group("fp8"), group()], True, 0),
        ([group("bf16"), group()], False, 0),
        ([group("fp8")], False, 0),
    ],
)
def test_an_indexer_under_another_groups_pages_needs_zeroing(groups, is_zeroed, gaps):
    traits = SimpleNamespace(zeroes_new_blocks=is_zeroed)
    plan = SimpleNamespace(groups=groups, device="h100", traits=traits)
    _loads(plan, groups, made := Translation({}, Features()))
    assert len(made.unchecked) == gaps
