"""Every figure on ring sizes from vLLM #54912, for a compress ratio of 4."""

import pytest

import sim
from sim.engines.layout import resolve
from sim.errors import Refusal
from tests.support import full, ring, scenario


def capacity(policy, drafts, block_size):
    design = {"ring_sizing": policy}
    built = scenario([full(block_size), ring(ratio=4)], design=design, speculative={"k": drafts})
    try:
        return resolve(built).groups[1].block_size
    except Refusal:
        return None


def overwritten(policy, drafts, block_size=16):
    requests = [(prompt, 60) for prompt in range(1, 9)]
    design, groups = {"ring_sizing": policy}, [full(block_size), ring(ratio=4)]
    result = sim.run(scenario(groups, requests, design=design, speculative={"k": drafts}))
    assert not drafts or result.paths["draft-rejected"]
    return result.outcome == "ring-overwrite"


def test_one_group_holds_the_ratio_and_is_overwritten_from_2_drafts_on():
    assert {capacity("one-group", drafts, 16) for drafts in range(17)} == {4}
    assert [k for k in range(7) if overwritten("one-group", k)] == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("block_size", [16, 848, 1616])
def test_assert_divides_cannot_start_with_5_to_8_or_13_to_16_drafts(block_size):
    slots = [capacity("assert-divides", drafts, block_size) for drafts in range(17)]
    assert slots == [4, *[8] * 4, *[None] * 4, *[16] * 4, *[None] * 4]


def test_the_span_of_5_to_8_drafts_is_12():
    assert {capacity("assert-divides", drafts, 48) for drafts in range(5, 9)} == {12}


@pytest.mark.parametrize("drafts", range(13, 17))
def test_13_to_16_drafts_widen_to_212_on_848_and_404_on_1616_unless_capped(drafts):
    assert [capacity("widen", drafts, size) for size in (16, 848, 1616)] == [None, 212, 404]
    assert [capacity("widen-capped", drafts, size) for size in (16, 848, 1616)] == [None] * 3


@pytest.mark.parametrize(("drafts", "block_size"), [(5, 848), (8, 1616), (5, 16)])
def test_a_capped_ring_of_16_is_safe_under_rejection(drafts, block_size):
    assert capacity("widen-capped", drafts, block_size) == 16
    assert not overwritten("widen-capped", drafts, block_size)


def test_the_cap_is_twice_the_rounded_span():
    assert (capacity("widen-capped", 1, 4 * 5), capacity("widen", 1, 4 * 5)) == (None, 20)
    assert (capacity("widen-capped", 5, 4 * 5), capacity("widen-capped", 5, 4 * 7)) == (20, None)


def test_a_refusal_gives_the_numbers():
    result = sim.run(scenario([full(848), ring()], speculative={"k": 13}))
    assert result.status == "refused"
    assert all(number in result.refusal for number in ("13 drafts", "20 slots", "848", "212"))


def test_a_given_capacity_is_taken_as_it_is():
    assert resolve(scenario([full(16), ring(5)], speculative={"k": 9})).groups[1].block_size == 5
