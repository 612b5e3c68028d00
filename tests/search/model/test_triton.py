"""The tiny model on the Triton kernels, held to transformers and to the torch reference."""

import json

import pytest

from sim.search.model.caches import BF16, UNZEROED, ZEROED
from tests.search.model.dense import largest_error, noting_keys_and_values
from tests.search.model.traffic import CHURN, FP32, harmed, serve
from tests.support import command


@pytest.fixture(params=["interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def triton(request, device):
    if request.param != device:
        pytest.skip(f"this process runs Triton on {device or 'nothing: it is not installed'}")
    return device


@pytest.fixture
def lengths(triton):
    """The interpreter affords two steps: the last request takes pages that the first three free."""
    return CHURN if triton == "cuda" else (17, 9, 16, 1)


@pytest.fixture
def on(folder):
    from sim.search.model.checkpoint import load_model

    return lambda device: load_model(str(folder), device, 488)


@pytest.mark.parametrize("setup", [FP32, BF16], ids=["fp32", "bf16"])
def test_the_logits_are_those_of_transformers(triton, on, setup):
    model = on(triton)
    with noting_keys_and_values() as noted:
        completions, _ = serve(model, setup, CHURN if triton == "cuda" else (101, 9), max_tokens=2)
    assert (
        largest_error(model, setup, completions, 2, noted=noted if setup is BF16 else None) < 1e-3
    )


def test_the_kernels_meet_the_stale_bytes_that_the_reference_meets(triton, on, lengths):
    """Only the first NaN is compared: how many of a row's queries share it depends on the tiles."""

    def first_victim(device):
        completions, _ = serve(on(device), UNZEROED, lengths, max_tokens=1)
        met = {completion.request: completion.nan for completion in completions if completion.nan}
        assert met.keys() == harmed(completions)
        assert all(nan.foreseen or nan.left_by for nan in met.values())
        return min(met.items(), key=lambda pair: pair[1].step)

    assert first_victim(triton) == first_victim("cpu")


def test_the_zeroing_kernel_repairs_the_mixed_cache(triton, on, lengths):
    model = on(triton)
    with noting_keys_and_values() as noted:
        completions, _ = serve(model, ZEROED, lengths, max_tokens=1)
    assert largest_error(model, ZEROED, completions, 2, noted=noted) < 1e-3


@pytest.mark.gpu
def test_the_command_runs_the_four_caches(folder):
    ran = command(f"needle {folder} --needles 12 --device cuda --json")
    report = json.loads(ran.out)
    assert (ran.status, report["device"]) == (0, "cuda")
    met_nan = [any(answer["nan"] for answer in cache["answers"]) for cache in report["caches"]]
    assert met_nan == [False, False, True, False]
