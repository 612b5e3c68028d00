"""Faults are sorted by which side has them, and not by which side a case happens to fail on."""

import time
from itertools import islice
from random import Random

import pytest

from sim.search.choices import Choices
from sim.search.generate import generate
from sim.search.review.causes import merged
from sim.search.review.cost import odds_of_running
from sim.search.review.diff import Block, Changed, Diff, Hunk
from sim.search.review.exploring import Outcome, Pair, run_pair
from sim.search.review.faults import Faults
from sim.search.review.sides import CHANGE
from sim.search.review.sorting import Fault, Sorting, Standing, sort
from sim.search.review.steering import Steering
from sim.search.space import Space
from tests.search.review.designs import MIXED, reviewed, side

SOUND, STALE = side(), side(zeroing="mamba")
SHORT = side(zeroing="mamba", faults=["length-counts-next-token"])
CASE = {
    "config": {
        "groups": MIXED,
        "num_blocks": 12,
        "max_num_batched_tokens": 64,
        "max_model_len": 64,
    },
    "requests": [{"prompt": [[1, 8]], "max_tokens": 12}],
}


def kinds(campaign):
    found, unsorted = campaign.close()
    assert not unsorted
    return {
        str(name): [one.finding.kind for one in faults] for name, faults in found.items() if faults
    }


@pytest.mark.parametrize(
    ("base", "change", "wanted"),
    [
        (SOUND, SOUND, {}),
        (SOUND, STALE, {"new": ["stale-page"]}),
        (STALE, SOUND, {"fixed": ["stale-page"]}),
        (STALE, STALE, {"existing": ["stale-page"]}),
        (STALE, SHORT, {"new": ["wrong-read"], "existing": ["stale-page"]}),
    ],
)
def test_each_cause_is_one_entry_of_its_class(base, change, wanted):
    assert kinds(reviewed(base, change)) == wanted


def test_a_new_fault_is_shrunk_and_stays_clean_on_the_base():
    (fault,) = reviewed(SOUND, STALE, cases=10, runs=30).close()[0][Standing.NEW]
    assert (fault.is_shrunk, len(fault.case["requests"]) <= 2, fault.cases > 1) == (True,) * 3
    assert (SOUND.attempt(fault.case).symptom, STALE.attempt(fault.case).symptom.kind) == (
        None,
        "stale-page",
    )


@pytest.mark.parametrize("order", [1, -1])
def test_an_old_fault_that_a_harmless_change_moves_is_neither_new_nor_fixed(order):
    sides = (side(2, zeroing="mamba"), STALE)[::order]
    space = Space({"config.groups": MIXED})
    cases = (generate(Choices.seeded(Random(seed)), space) for seed in range(600))
    faults = filter(None, (failing(*sides, case) for case in cases))
    lucky = list(islice((one for one in faults if one.other.is_clean), 3))
    standings = [sort(Sorting(sides, space, one, set(), time.time())).standing for one in lucky]
    assert standings == [Standing.EXISTING] * 3


def failing(base, change, case=CASE):
    return Fault.of(run_pair((base, change), case, {}), set())


def test_a_case_that_there_was_no_time_to_sort_is_never_dropped_or_called_old():
    faults = Faults()
    faults.sorted.append(failing(STALE, STALE))
    faults.offer(new := failing(SOUND, STALE))
    assert (new.standing, faults.close()) == (Standing.NEW, [new])


def test_a_fault_is_sorted_even_when_the_time_is_up():
    fault = sort(Sorting((SOUND, STALE), Space(), failing(SOUND, STALE), set(), time.time() - 1))
    assert (fault.standing, fault.is_shrunk) == (Standing.NEW, False)


def test_symptoms_with_one_cause_in_the_diff_are_one_entry():
    first, second, third = faults = [failing(SOUND, STALE) for _ in range(3)]
    causes = dict(zip(faults, map(frozenset, ({0}, {1}, {0, 2})), strict=True))
    assert merged(faults, causes) == [first, second]
    assert (first.other_symptoms, first.cases) == ([third], 2)


def test_cases_that_reach_a_rare_changed_line_or_differ_are_varied_far_beyond_their_share():
    rare, usual = Block(CHANGE, "pool.py", 5), Block(CHANGE, "pool.py", 1)
    changed = tuple(
        Changed(CHANGE, "pool.py", (1,), frozenset([one]), True) for one in (rare, usual)
    )
    steering = Steering(Diff([Hunk("pool.py", (range(0), range(0)), changed)]), Random(0))
    for number in range(100):
        counts = {"steps": 1}, {"steps": 1 + (number == 1)}
        pair = Pair({}, (Outcome(True),) * 2, {"case": [number]}, ({}, {}), counts)
        steering.offer(pair, {usual, rare} if number == 0 else {usual})
    parents = [steering.parent() for _ in range(400)]
    shares = [parents.count(one) / 400 for one in ({"case": [0]}, {"case": [1]}, None)]
    assert shares == pytest.approx([0.35, 0.25, 0.4], abs=0.06)


def test_only_the_case_that_came_nearest_to_an_unreached_line_is_varied():
    outer, flag, line = way = [Block(CHANGE, "pool.py", number) for number in (1, 2, 3)]
    changed = Changed(CHANGE, "pool.py", (3,), frozenset([line]), True, frozenset(way))
    steering = Steering(Diff([Hunk("pool.py", (range(0), range(0)), (changed,))]), Random(0))

    def parents_after(*reached):
        for number, blocks in enumerate(reached):
            steering.offer(Pair({}, (Outcome(True),) * 2, {"case": [number]}, ({}, {})), blocks)
        return {one["case"][0] for _ in range(100) if (one := steering.parent())}

    assert parents_after(set(), {outer}, {outer, flag}, {flag}) == {2}
    assert parents_after(set(way)) == {0}


def test_a_case_of_many_passes_on_many_ranks_is_seldom_run():
    requests = [{"prompt": [[1, 600]], "max_tokens": 3}] * 4
    heavy = CASE | {"requests": requests, "transfer": {"tensor_parallel_size": 4}}
    assert (odds_of_running(CASE), 0 < odds_of_running(heavy) < 0.1) == (1, True)
