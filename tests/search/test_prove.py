"""A proof covers its whole space, and its counterexample is real and shortest."""

import json
from itertools import product
from math import lcm

import pytest

import sim
from sim.search.rings import answer, first_overwrite
from tests.support import command, full, ring, scenario


def prove(arguments):
    ran = command(f"prove {arguments} --jobs 1 --json")
    return ran.status, json.loads(ran.out)


def test_the_counterexample_is_real_and_none_is_shorter(tmp_path):
    status, told = prove(f"ring-overwrite --prompt 5 --output 4 --out {tmp_path}/case.toml")
    (request,) = told["counterexample"]["requests"]
    assert (status, told["proved"], told["findings"][0]["step"]) == (1, False, 2)
    assert (request["prompt"][0][1], request["max_tokens"]) == (1, 3)
    assert sim.run(tmp_path / "case.toml").outcome == "ring-overwrite"
    assert prove("ring-overwrite --prompt 5 --output 2 --set requests=[]")[0] == 0


def test_every_acceptance_sequence_is_run_once():
    status, told = prove("ring-overwrite --fixed --prompt 2 --output 5 --requests 1")

    def sequences(tokens):
        return 1 if tokens <= 0 else sum(sequences(tokens - 1 - kept) for kept in range(4))

    assert (status, told["workloads"]) == (0, 10)
    assert told["runs"] == 2 * sum(sequences(output - 1) for output in range(1, 6))


def test_arrival_orders_and_priorities_find_the_fault_in_vllms_scheduler():
    small = "--set config.max_num_batched_tokens=4"
    small += " --set config.groups.0.block_size=1 --set config.long_prefill_token_threshold=2"
    small += " --set requests=[] --set config.num_blocks=11 --prompt 8 --output 2 --delay 1"
    assert prove(f"preempted-prefix-hit {small} --requests 1")[0] == 0
    status, told = prove(f"preempted-prefix-hit {small} --requests 2")
    assert (status, told["findings"][0]["kind"]) == (1, "wrong-read")
    assert prove(f"preempted-prefix-hit --fixed {small} --requests 2")[0] == 0


def test_two_short_requests_are_tried_however_long_one_may_be():
    status, told = prove("stale-page-reuse --variant no-window")
    assert (status, len(told["counterexample"]["requests"])) == (1, 2)
    assert told["runs"] < 200  # It stops there.


def test_nothing_is_proved_of_a_scenario_that_fails_as_written():
    status, told = prove("preempted-prefix-hit --prompt 2 --requests 1")
    assert (status, told["proved"], told["findings"][0]["request"]) == (1, False, "patient")


def test_a_fault_at_start_up_is_its_own_counterexample():
    status, told = prove("block-size-mismatch")
    assert (status, told["counterexample"]["requests"], told["runs"]) == (1, [], 0)


@pytest.mark.parametrize(("ratio", "drafts"), list(product((2, 3, 4, 8), range(7))))
def test_the_least_safe_ring_has_ratio_plus_drafts_less_one(ratio, drafts):
    found = answer((ratio, drafts, (16,)))
    assert (found.least_safe, found.vllm_safe) == (ratio + drafts - 1, True)
    assert found.wasted == found.vllm - found.least_safe >= 1
    assert found.widened[0].safe is not False


def test_a_ratio_of_one_needs_no_history():
    assert answer((1, 5, ())).least_safe == 1


def test_the_ring_that_widening_gives_on_848_is_safe():
    assert [(one.capacity, one.safe) for one in answer((4, 13, (848,))).widened] == [(212, True)]


@pytest.mark.parametrize(("ratio", "drafts"), [(2, 2), (4, 2), (4, 5), (3, 4)])
def test_the_whole_engine_agrees_on_both_sides_of_the_bound(ratio, drafts):
    least = ratio + drafts - 1
    row = first_overwrite(ratio, drafts, least - 1)
    prompt = row.offset + lcm(ratio, least - 1)
    request = {"prompt": [[1, prompt]], "max_tokens": 3 * least, "accept": [row.accepted]}

    def outcome(capacity):
        groups = [full(), ring(capacity, ratio)]
        return sim.run(scenario(groups, [request], speculative={"k": drafts})).outcome

    assert (outcome(least - 1), outcome(least)) == ("ring-overwrite", "clean")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ring-overwrite --requests 6 --output 1000", "lower --requests"),
        ("", "give a SCENARIO or --rings"),
        ("ring-overwrite --rings", "not both"),
        ("ring-overwrite --ratio 4", "--ratio needs --rings"),
        ("--rings --delay 0", "--delay needs a SCENARIO"),
        ("ring-overwrite --set config.num_blocks=2", "holds no request"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    ran = command(f"prove {arguments} --jobs 1")
    assert (ran.status, cause in ran.err) == (2, True)
