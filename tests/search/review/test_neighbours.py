"""An old fault is looked for in the cases around one that only one side fails."""

from itertools import islice
from types import SimpleNamespace

import pytest

from sim.config.load import parse
from sim.findings import Finding
from sim.search.causes import features_of
from sim.search.review.exploring import Outcome
from sim.search.review.neighbours import neighbours
from sim.search.review.sides import CHANGE
from sim.search.review.sorting import Fault, Standing, _on_the_other_side
from sim.search.room import prompt_length
from sim.search.trial import Trial

CASE = {
    "config": {"groups": [{"kind": "full", "block_size": 4}], "num_blocks": 9, "max_model_len": 15},
    "requests": [{"prompt": [[100, 4], [300, n]], "max_tokens": 1} for n in (4, 5)],
}


def lengths(case):
    return [*map(prompt_length, case["requests"])]


def test_neighbours_are_distinct_valid_and_gain_no_feature_and_a_stall_no_smaller_pool():
    near = [*islice(neighbours(CASE, Finding(kind="stall", message="", request="r1")), 200)]
    assert len({str(one) for one in near}) == 200
    assert {features_of(parse(one.case)) for one in near} == {frozenset()}
    assert min(one.case["config"]["num_blocks"] for one in near) == 9
    kept = {tuple(lengths(one.case)): one.keeps_the_victim for one in near[:40]}
    assert (kept[7, 9], kept[8, 8], kept[7, 8], kept[9,]) == (True, False, False, True)


def failing_if(condition):
    """A side that harms r1's last prompt token if the prompts have such lengths."""

    def attempt(case, confirms=True):
        about = {"request": "r1", "position": lengths(case)[-1], "step": 1}
        findings = [Finding(kind="wrong-read", message="", **about)] * condition(lengths(case))
        return Trial(result=SimpleNamespace(findings=findings, groups=()))

    return SimpleNamespace(attempt=attempt)


@pytest.mark.parametrize(
    ("base", "change", "is_old"),
    [
        ([[7, 9]], [[8, 9], [7, 9]], True),  # The base harms the same token of the same request.
        ([[8, 8]], [[8, 9]], True),  # The change has moved it.
        ([[8, 8]], [[8, 9], [8, 8]], False),  # An unrelated old fault shows on both sides.
        ([], [[8, 9]], False),
    ],
)
def test_a_fault_is_old_only_if_the_base_has_that_very_fault(base, change, is_old):
    sides = failing_if(base.__contains__), failing_if(change.__contains__)
    fault = Fault(Standing.NEW, CASE, [Outcome.of(one.attempt(CASE)) for one in sides], CHANGE)
    assert bool(_on_the_other_side(fault, sides, 0)) == is_old
