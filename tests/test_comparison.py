"""Each table shows why the reviewers preferred the merged design."""

import json

import pytest

from tests.support import command


def table(name, key, cost=None, flags=""):
    ran = command(f"run {name} --compare design.{key} --json {flags}")
    assert ran.status == 0
    return {
        row["policy"]: [
            cell["outcome"] if cost is None or cell["status"] != "clean" else cost(cell)
            for cell in (row, *row["variants"].values())
        ]
        for row in json.loads(ran.out)["rows"]
    }


def test_only_mixed_precision_is_always_clean_and_spares_a_uniform_cache():
    rows = table("stale-page-reuse", "zeroing", lambda cell: cell["cost"]["pages_zeroed"])
    assert rows["mamba"] == ["stale-page", 0, "stale-page", "stale-page"]
    assert rows["dropping-quantized"] == [5, 5, "stale-page", 5]
    assert rows["mixed-precision-full-only"] == [2, 0, 8, "stale-page"]
    assert rows["mixed-precision"] == [5, 0, 8, 5]
    assert rows["always"] == [5, 5, 8, 5]


def test_only_the_capped_ring_starts_with_5_drafts_and_never_grows_huge():
    assert table("ring-overwrite", "ring_sizing", lambda cell: cell["cost"]["ring_slots"]) == {
        "one-group": ["ring-overwrite"] * 3,
        "assert-divides": [8, "refused", "refused"],
        "widen": [8, 16, 212],
        "widen-capped": [8, 16, "refused"],
    }


def test_only_negotiation_never_breaks_and_never_changes_the_users_size():
    rows = table("block-size-mismatch", "block_sizing", lambda c: c["groups"][0]["block_size"])
    assert rows == {
        "fixed-16": ["block-size-mismatch"] * 3,
        "power-of-two": [32, 32, "block-size-mismatch"],
        "lcm": [32, 96, 544],
        "fit-state": [32, "refused", 544],
        "negotiate": [32, "refused", 544],
    }


def test_only_state_in_each_layer_calibrates_them_all():
    rows = table("kv-scales-ignored", "scale_calibration")
    sound = [name for name, row in rows.items() if row == ["clean", "clean"]]
    assert sound == ["first-pass", "per-layer"]  # They differ only after a warm-up.
    assert rows["per-layer-without-mla"] == ["clean", "bad-scale"]


def test_only_the_option_refuses_what_it_must_and_nothing_else():
    assert table("kv-dtype-inferred", "dtype_resolution") == {
        "hardware": ["dtype-mismatch", "dtype-mismatch", "clean", "dtype-mismatch"],
        "option-refusing-unquantised": ["clean", "refused", "refused", "clean"],
        "option-ungated-indexer": ["clean", "refused", "clean", "dtype-mismatch"],
        "platform-writer": ["dtype-mismatch", "refused", "clean", "dtype-mismatch"],
        "option": ["clean", "refused", "clean", "clean"],
    }


def test_a_preset_replaces_the_files_own_policies():
    rows = table("stale-page-reuse", "preset", flags="--variant fp8-window")
    assert list(rows.values()) == [["stale-page"], ["stale-page"], ["clean"], ["clean"]]


def test_an_empty_refusal_is_called_what_it_is():
    flags = "--variant unquantised --set design.dtype_resolution=option-refusing-unquantised"
    ran = command(f"run kv-dtype-inferred {flags}")
    assert (ran.status, ran.out.startswith("refused: with an empty message")) == (1, True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--compare design.zeroin", "did you mean 'zeroing'?"),
        ("--compare design.zeroing --record x.json", "leave out --record"),
        ("--variant uniform", "did you mean 'uniform-fp8'?"),
    ],
)
def test_bad_flags(flags, words):
    ran = command(f"run stale-page-reuse {flags}")
    assert (ran.status, words in ran.err) == (2, True)


def test_a_ring_one_slot_short_fails_in_every_column(tmp_path):
    plugin = tmp_path / "tight.py"
    plugin.write_text(
        "import sim\n"
        "@sim.policy('ring_sizing')\n"
        "def tight(ratio, drafts):\n"
        "    print('this must not spoil the JSON')\n"
        "    return ratio + drafts - 2\n"
    )
    rows = table("ring-overwrite", "ring_sizing", flags=f"--plugin {plugin}")
    assert rows["tight"] == ["ring-overwrite"] * 3
