from statistics import mean, median

import pytest

import sim
from sim.config.load import parse
from sim.workload.synthetic import synthetic_arrivals
from tests.support import full


def traffic(seed=0, acceptance=0.7, config=(), **synthetic):
    return parse(
        {
            "seed": seed,
            "config": {"groups": [full(16)], "num_blocks": 2000, **dict(config)},
            "workload": {"synthetic": synthetic, "acceptance": acceptance},
        }
    )


def arrivals(**synthetic):
    return list(synthetic_arrivals(traffic(**synthetic).workload.synthetic, seed=0))


def test_a_seed_fixes_the_run_and_another_changes_it():
    assert sim.run(traffic(seed=1)) == sim.run(traffic(seed=1)) != sim.run(traffic(seed=2))


def test_rate_and_lengths_are_as_asked():
    made = arrivals(count=4000, rate=50, prompt={"median": 300}, output={"min": 5, "max": 9})
    assert made[-1].time_us / 1e6 == pytest.approx(80, rel=0.05)
    assert median(arrival.prompt_length for arrival in made) == pytest.approx(300, rel=0.05)
    assert {arrival.output_length for arrival in made} == {5, 6, 7, 8, 9}


def test_a_share_of_requests_begins_with_one_of_the_prefixes():
    made = arrivals(count=2000, prompt=10, prefixes=3, prefix_length=40, prefix_share=0.25)
    assert len({arrival.shared for arrival in made if arrival.shared}) == 3
    assert mean(arrival.prompt_length == 50 for arrival in made) == pytest.approx(0.25, abs=0.03)


def test_shared_prefixes_are_hit():
    built = traffic(config={"prefix_caching": True}, count=50, prefixes=2, prefix_length=64)
    assert sim.run(built).stats.prefix_hit_tokens == 48 * 64


def test_aborts_end_about_their_share():
    stats = sim.run(traffic(count=400, abort_share=0.5, prompt=20, output=50)).stats
    assert stats.requests_aborted + stats.requests_finished == 400
    assert stats.requests_aborted == pytest.approx(200, abs=30)


@pytest.mark.parametrize(("acceptance", "rejected"), [(0, 1), (0.5, 1 - 0.75 / 2), (1, 0)])
def test_drafts_are_accepted_in_turn_until_the_first_rejection(acceptance, rejected):
    stats = sim.run(traffic(acceptance=acceptance, config={"speculative": {"k": 2}})).stats
    assert stats.drafts_rejected / stats.drafts_proposed == pytest.approx(rejected, abs=0.02)


def test_changing_one_key_leaves_the_other_draws_alone():
    plain, aborting = arrivals(), arrivals(abort_share=0.5)
    assert [arrival[:4] for arrival in plain] == [arrival[:4] for arrival in aborting]
