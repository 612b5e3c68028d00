"""What is derived from the formats, against real casts and real kernels."""

from itertools import product

import pytest
import torch

import sim
from kvsan_reference import codecs
from sim.caches.formats import FORMATS, can_poison
from tests.support import full, scenario

PAIRS = list(product(FORMATS, FORMATS))
CALIBRATED = {"calculate_kv_scales": True}


def leftovers(dtype):
    """Bytes of plain values, tiny ones, and rows that are scaled to fill the format."""
    values = torch.randn(144, 1024, generator=torch.Generator().manual_seed(0))
    rows = [values, values * 1e-6]
    if FORMATS[dtype].quantised:
        rows.append(values.clamp(-2, 2) / 2 * FORMATS[dtype].largest)
    return codecs.encode(torch.cat(rows), dtype).reshape(-1, 36)


@pytest.mark.parametrize(("written", "read"), PAIRS)
def test_the_danger_derived_from_two_formats_is_what_their_bytes_do(written, read):
    poisoned = not codecs.decode(leftovers(written), read).isfinite().all()
    assert can_poison(FORMATS[written], FORMATS[read]) == poisoned


@pytest.mark.parametrize("dtype", FORMATS)
def test_widths_and_ranges_are_torchs(dtype):
    assert FORMATS[dtype].bytes_of(32) == codecs.stored_bytes(32, dtype)
    assert FORMATS[dtype].largest == pytest.approx(codecs.largest(dtype), rel=0.01)


@pytest.mark.parametrize(
    ("written", "read"),
    [("fp16", "fp8_e5m2"), ("fp32", "bf16"), ("int8", "fp16"), ("bf16", "nvfp4"), ("nvfp4", "fp8")],
)
def test_stale_pages_of_other_formats_are_confirmed_and_zeroing_fixes_them(written, read):
    later = {"prompt": [[7, 17]], "max_tokens": 1, "arrival": 5}

    def run(zeroing):
        groups, design = [full(16, read), full(16, written)], {"zeroing": zeroing}
        result = sim.run(scenario(groups, [(64, 1), later], design=design), cross_check=True)
        return result.outcome, result.cross_check.verdict

    assert run("never") == ("stale-page", "confirmed")
    assert run("mixed-precision") == ("clean", "clean")


def judged(group, design=None, **config):
    result = sim.run(scenario([group], [(40, 3)], design=design, **config), cross_check=True)
    return result.outcome, result.cross_check


@pytest.mark.parametrize("mla", [False, True])
@pytest.mark.parametrize("dtype", [name for name in FORMATS if FORMATS[name].quantised])
def test_calibration_takes_the_saturation_error_away(dtype, mla):
    group = full(16, dtype) | {"mla": mla, "k_range": 5 * FORMATS[dtype].largest}
    outcome, check = judged(group)
    assert (outcome, check.verdict) == ("bad-scale", "confirmed")
    (error,) = check.scale_errors
    assert error.as_run == error.uncalibrated > 2 * error.calibrated
    outcome, check = judged(group, **CALIBRATED)
    assert (outcome, check.verdict) == ("clean", "clean")
    (error,) = check.scale_errors
    assert error.uncalibrated > 2 * error.as_run


def test_a_lost_flag_is_latent_while_the_values_fit():
    outcome, check = judged(full(16, "fp8"), {"scale_calibration": "ignored"}, **CALIBRATED)
    assert (outcome, check.verdict) == ("bad-scale", "latent")


def test_a_scale_that_moves_under_written_keys_is_confirmed():
    outcome, check = judged(full(16, "fp8"), {"scale_calibration": "every-pass"}, **CALIBRATED)
    assert (outcome, check.verdict) == ("bad-scale", "confirmed")


@pytest.mark.parametrize("scale", [0, float("inf"), float("nan")])
def test_an_unusable_scale_is_confirmed(scale):
    outcome, check = judged(full(16, "fp8") | {"v_scale": scale})
    assert (outcome, check.verdict) == ("bad-scale", "confirmed")


@pytest.mark.parametrize(
    ("name", "variant", "settings"),
    [
        ("kv-dtype-inferred", "no-static-config", {}),
        (
            "kv-dtype-inferred",
            "bf16-indexer",
            {"design.dtype_resolution": "option-ungated-indexer"},
        ),
        ("block-size-mismatch", "hybrid", {"design.block_sizing": "power-of-two"}),
        ("kv-scales-ignored", "mla", {"design.scale_calibration": "per-layer-without-mla"}),
    ],
)
def test_half_fixed_designs_are_confirmed(name, variant, settings):
    result = sim.run(sim.load(name, variant=variant, settings=settings), cross_check=True)
    assert result.cross_check.verdict == "confirmed"


def test_a_tile_that_reaches_into_the_next_page_is_confirmed():
    """EAGLE holds a page ahead, which no page load touches yet."""
    later = {"prompt": [[7, 16]], "max_tokens": 1, "arrival": 5}

    def run(loads):
        built = scenario(
            [full(16, "fp8"), full(16, "bf16")],
            [(64, 1), later],
            design={"zeroing": "never"},
            kernel={"loads": loads},
            speculative={"k": 1, "method": "eagle"},
        )
        result = sim.run(built, cross_check=True)
        return result.outcome, result.cross_check.verdict

    assert (run("tile"), run("page")) == (("stale-page", "confirmed"), ("clean", "clean"))
