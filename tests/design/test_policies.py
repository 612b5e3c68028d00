import pytest

import sim
from sim.core.errors import Refusal
from sim.layout import resolve
from tests.support import full, ring, scenario, sliding


def capacity(policy, ratio, drafts, block_size):
    built = scenario(
        [full(block_size), ring(ratio=ratio)],
        design={"ring_sizing": policy},
        speculative={"k": drafts},
    )
    try:
        return resolve(built).groups[1].block_size
    except Refusal:
        return None


@pytest.mark.parametrize("block_size", [16, 848, 1616])
def test_assert_divides_cannot_start_with_5_to_8_or_13_to_16_drafts(block_size):
    refused = [k for k in range(17) if capacity("assert-divides", 4, k, block_size) is None]
    assert refused == [5, 6, 7, 8, 13, 14, 15, 16]


@pytest.mark.parametrize(
    ("policy", "drafts", "block_size", "slots"),
    [
        ("one-group", 5, 16, 4),
        ("assert-divides", 3, 16, 8),
        ("widen", 13, 848, 212),
        ("widen", 16, 1616, 404),
        ("widen", 13, 16, None),
        ("widen-capped", 5, 848, 16),
        ("widen-capped", 8, 1616, 16),
        ("widen-capped", 5, 16, 16),
        ("widen-capped", 13, 16, None),
        ("widen-capped", 13, 848, None),
    ],
)
def test_ring_capacity(policy, drafts, block_size, slots):
    assert capacity(policy, 4, drafts, block_size) == slots


def test_a_refusal_gives_the_numbers():
    result = sim.run(scenario([full(848), ring()], speculative={"k": 13}))
    assert result.status == "refused"
    assert all(number in result.refusal for number in ("13 drafts", "20 slots", "848", "212"))


def test_a_given_capacity_is_taken_as_it_is():
    assert resolve(scenario([full(16), ring(5)], speculative={"k": 9})).groups[1].block_size == 5


@pytest.mark.parametrize(
    ("groups", "zeroing"),
    [
        ([full(), sliding()], {"always"}),
        ([full(dtype="fp8"), sliding(dtype="fp8")], {"always", "dropping-quantized"}),
        ([full(dtype="fp8"), full()], {"always", "mixed-precision"}),
        ([full(dtype="fp8"), ring()], {"always", "mixed-precision"}),
        ([full(dtype="fp8"), sliding()], {"always", "dropping-quantized", "mixed-precision"}),
    ],
)
def test_which_policies_zero(groups, zeroing):
    policies = ["never", "mamba", "dropping-quantized", "mixed-precision", "always"]
    layouts = {name: resolve(scenario(groups, design={"zeroing": name})) for name in policies}
    assert {name for name, layout in layouts.items() if layout.needs_zeroing} == zeroing


@pytest.mark.parametrize(
    ("policy", "asked", "status", "sizes"),
    [
        ("fixed-16", None, "findings", (16, 32)),
        ("fixed-16", 48, "findings", (48, 32)),
        ("fixed-16", 64, "clean", (64, 64)),
        ("lcm", None, "clean", (32, 32)),
        ("lcm", 48, "clean", (96, 32)),
        ("negotiate", None, "clean", (32, 32)),
        ("negotiate", 128, "clean", (128, 64)),
        ("negotiate", 16, "refused", None),
    ],
)
def test_block_sizing_against_a_kernel_of_32_and_64(policy, asked, status, sizes):
    design, kernel = {"block_sizing": policy}, {"block_sizes": [32, 64]}
    result = sim.run(scenario([full(asked)], [(40, 4)], design=design, kernel=kernel))
    assert result.status == status
    resolved = [(group.block_size, group.kernel_block_size) for group in result.groups]
    assert resolved == ([sizes] if sizes else [])


def test_without_a_backend_any_size_is_taken_as_written():
    built = scenario([full(7)], [(20, 4)], design={"block_sizing": "lcm"})
    assert [(g.block_size, g.kernel_block_size) for g in sim.run(built).groups] == [(7, 7)]


def test_a_backend_of_any_multiple_does_not_split_blocks():
    (group,) = resolve(scenario([full(48)], kernel={"backend": "flash-attn"})).groups
    assert group.kernel_block_size == 48


def test_fp8_beside_bf16_doubles_a_block_size_that_was_left_open():
    groups = resolve(scenario([full(None, "fp8"), sliding(None)])).groups
    assert [group.block_size for group in groups] == [32, 16]


@pytest.mark.parametrize(
    ("groups", "config", "cause"),
    [
        ([full(8), sliding(4)], {"retention_interval": 12}, "retention_interval 12"),
        ([{"kind": "chunked_local", "block_size": 8, "chunk": 12}], {}, "chunk of 12"),
        ([full(8), {"kind": "chunked_local", "block_size": 4, "chunk": 8}], {}, "block size 4"),
    ],
)
def test_prefix_caching_refuses_sizes_that_do_not_line_up(groups, config, cause):
    assert cause in sim.run(scenario(groups, prefix_caching=True, **config)).refusal
