"""No run hangs, and time passes as the scenario says."""

import pytest

import sim
from sim.engines.builtin.pool import BlockPool
from tests.support import full, scenario, start_engine


@pytest.mark.parametrize(
    ("request_", "config", "reason"),
    [
        ((49, 1), {}, "49 tokens need 4 blocks, and the idle pool has 3"),
        ((10, 100), {}, "was preempted; computed afresh, its 49 tokens need 4 blocks"),
        ((10, 100), {"async_scheduling": True, "defer_block_free": True}, "need 4 blocks"),
        ((60, 1), {"reserve_full_isl": False, "max_num_batched_tokens": 16}, "preempted 8 times"),
        ((20, 1), {"chunked_prefill": False, "max_num_batched_tokens": 16}, "chunked_prefill"),
    ],
)
def test_a_request_that_can_never_fit_is_a_stall(request_, config, reason):
    (found,) = sim.run(scenario([full(16)], [request_], num_blocks=4, **config)).findings
    assert (found.kind, found.request) == ("stall", "r0")
    assert reason in found.message


def test_a_request_that_just_fits_is_none():
    assert sim.run(scenario([full(16)], [(40, 9)], num_blocks=4)).status == "clean"


def test_a_pool_of_only_the_null_block_stalls():
    assert sim.run(scenario([full()], [(1, 1)], num_blocks=1)).findings[0].kind == "stall"


def test_keep_going_serves_those_behind_a_stalled_request():
    result = sim.run(scenario([full(16)], [(99, 1), (5, 5)], num_blocks=4), keep_going=True)
    assert [finding.request for finding in result.findings] == ["r0"]
    assert result.stats.requests_finished == 1


@pytest.mark.parametrize(("abort_step", "status"), [(50, "unchecked"), (10**12, "findings")])
def test_a_client_that_gives_up_soon_prevents_the_stall(abort_step, status):
    request = {"prompt": [[1, 99]], "max_tokens": 1, "abort_step": abort_step}
    assert sim.run(scenario([full(16)], [request], num_blocks=4)).status == status


def test_a_prompt_beyond_the_model_length_is_refused():
    result = sim.run(scenario([full()], [(5, 5), (64, 1)], max_model_len=64))
    assert (result.status, result.findings) == ("refused", ())
    assert "r1's prompt of 64 tokens" in result.refusal


def test_output_is_cut_at_the_model_length_and_that_is_counted():
    stats = sim.run(scenario([full()], [(60, 100)], max_model_len=64)).stats
    assert (stats.tokens_scheduled, stats.requests_finished, stats.requests_cut_short) == (63, 1, 1)


def test_idle_time_is_skipped():
    late = {"prompt": [[1, 3]], "max_tokens": 2, "arrival": 10**12}
    steps = start_engine(scenario([full()], [late, (3, 1)]))[1]
    assert [step.index for step in steps] == [0, 10**12, 10**12 + 1]


def test_a_pool_that_loses_a_block_is_caught_once_it_rests(monkeypatch):
    real = BlockPool.release
    monkeypatch.setattr(BlockPool, "release", lambda pool, blocks: real(pool, blocks[:-1]))
    (found,) = sim.run(scenario([full()], [(6, 4)])).findings
    assert (found.kind, found.step, found.block) == ("pool-accounting", 3, 3)
    assert [event.event for event in found.history] == ["taken", "freed"]
