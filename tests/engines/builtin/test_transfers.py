"""Loads from a prefill node and from host memory: what arrives, and that every block comes back."""

from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings

import sim
from sim.config.load import parse
from sim.config.transfer import TransferSpec
from tests.cases import random_scenario, randoms
from tests.support import command, full, mamba, ring, sliding, start_engine


def built(groups, requests, transfer, design=None, **config):
    config = {"groups": groups, "num_blocks": 64, **config}
    document = {"config": config, "transfer": transfer, "design": design or {}}
    return parse(document | {"requests": requests})


def request(length, first=100, max_tokens=3, **keys):
    return {"prompt": [[first, length]], "max_tokens": max_tokens, **keys}


@pytest.mark.parametrize(("ours", "theirs"), list(product((2, 3, 8), (2, 4, 16))))
def test_every_kind_of_group_arrives_whole_between_any_block_sizes(ours, theirs):
    groups = [full(ours), sliding(ours, 5), mamba(), ring(4)]
    requests = [request(length, 100 * length) for length in (1, 2, 8, 9, 17, 23)]
    result = sim.run(built(groups, requests, {"source": "prefill", "block_size": theirs}))
    assert (result.status, result.stats.requests_finished) == ("clean", 6)
    assert result.stats.tokens_loaded == 0 + 1 + 7 + 8 + 16 + 22
    assert result.stats.tokens_scheduled == 6 * 3  # Each computes only its prompt's last token.


def test_a_local_hit_is_not_loaded_again():
    requests = [request(11), request(14, arrival=20)]
    stats = sim.run(built([full()], requests, {"source": "prefill"}, prefix_caching=True)).stats
    assert (stats.prefix_hit_tokens, stats.tokens_loaded) == (8, 10 + 5)


def test_a_request_runs_in_the_step_in_which_its_load_lands():
    _, steps = start_engine(built([full()], [request(9, latency=7)], {"source": "prefill"}))
    device = [step for step in steps if step.pool == "device"]
    issued = next(step.index for step in device if step.traffic.issued)
    assert next(step.index for step in device if step.rows) == issued + 7


def test_the_network_lets_a_load_overtake_and_the_copy_stream_does_not():
    def order_of_landing(source):
        first = [request(9, first, 1, remote=False) for first in (100, 500)]
        again = [
            request(9, 100, 1, arrival=30, latency=9),
            request(9, 500, 1, arrival=31, latency=1),
        ]
        requests = [*first, request(24, 900, 1, arrival=10, remote=False), *again]
        transfer = {"source": source, "num_blocks": 64, "latency": 1}
        scenario = built([full()], requests, transfer, prefix_caching=True, num_blocks=7)
        heard = [step.traffic for step in start_engine(scenario)[1] if step.traffic]
        return [t.request.id for one in heard for t in one.landed if t.destination_pool == "device"]

    assert (order_of_landing("prefill"), order_of_landing("host")) == (["r4", "r3"], ["r3", "r4"])


def test_after_a_failed_load_the_prompt_is_computed():
    result = sim.run(built([full()], [request(9, load_fails=True)], {"source": "prefill"}))
    assert (result.status, result.paths["failed-load"]) == ("clean", 1)
    assert result.stats.tokens_scheduled == 9 + 2


def test_host_memory_brings_back_what_the_device_evicted():
    def tokens_computed(host_blocks):
        requests = [request(13, 100, 1), request(13, 500, 1, arrival=9), request(13, arrival=20)]
        transfer = {"source": "host", "num_blocks": host_blocks}
        result = sim.run(built([full()], requests, transfer, prefix_caching=True, num_blocks=5))
        assert result.status == "clean"
        return result.stats.tokens_scheduled - 2 * 13 - 2

    assert (tokens_computed(16), tokens_computed(4)) == (1, 13)


def test_a_prompt_too_long_for_the_prefill_node_is_a_stall_there():
    scenario = built([full()], [request(30)], {"source": "prefill", "num_blocks": 3})
    result = sim.run(scenario, keep_going=True)
    assert [(found.kind, found.pool) for found in result.findings] == [("stall", "prefill")]
    assert result.stats.requests_finished == 1  # The decode node computes it.


def test_a_completion_that_never_comes_is_a_stall():
    sim.policy("completions", "lost")(lambda: False)
    scenario = built([full()], [request(9)], {"source": "prefill"}, {"completions": "lost"})
    (found,) = sim.run(scenario).findings
    assert (found.kind, "never heard" in found.message) == ("stall", True)


def test_a_trace_is_served_on_the_cost_models_clock():
    traffic = {"count": 60, "rate": 200, "prefixes": 3, "prefix_length": 16, "abort_share": 0.2}
    traffic |= {"prompt": {"min": 1, "max": 60}, "output": {"min": 1, "max": 9}}
    for source in ("prefill", "host"):
        transfer = {"source": source, "failure_share": 0.1, "latency": [1, 5]}
        config = {"groups": [full()], "num_blocks": 30, "prefix_caching": True}
        document = {"config": config, "transfer": transfer, "workload": {"synthetic": traffic}}
        result = sim.run(parse(document))
        assert (result.status, result.paths["load"] > 0) == ("clean", True)
        assert result.stats.requests_finished + result.stats.requests_aborted == 60


def with_transfers(rng):
    scenario = random_scenario(rng, sound=True)
    host = scenario.config.prefix_caching and rng.random() < 0.6
    spec = TransferSpec(
        source="host" if host else "prefill",
        block_size=None if host else rng.choice([None, 2, 4, 8]),
        num_blocks=rng.choice([None, None, 5, 12]),
        latency=(1, rng.randint(1, 9)),
        failure_share=rng.choice([0, 0.3]),
        remote_share=rng.choice([1, 0.5]),
    )
    return replace(scenario, transfer=spec)


@settings(max_examples=settings.default.max_examples // 2)
@given(randoms)
def test_a_sound_design_raises_no_alarm_and_every_block_comes_back(rng):
    scenario = with_transfers(rng)
    result = sim.run(scenario, keep_going=True)
    assert [found for found in result.findings if found.kind != "stall"] == []
    if result.status != "refused":
        engine, steps = start_engine(scenario)
        ended = [
            request.id
            for step in steps
            for request in (*step.finished, *step.aborted, *(step.stalled or ())[:1])
            if step.pool == "device"
        ]
        assert sorted(ended) == sorted(scenario.request_ids)
        assert sorted(engine.core.free_queue()) == list(range(1, scenario.config.num_blocks))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--record steps.json", "a recording cannot hold transfers"),
        ("--engine vllm-scheduler", "transfer: vLLM's scheduler alone does not"),
        ("--set transfer.source=host", "needs config.prefix_caching = true"),
        (
            "--set transfer.latency=[3,1]",
            "transfer.latency: expected a number of steps, or a range",
        ),
        ("--set transfer.latency=0", "transfer.latency: must be between 1 and 1,000"),
    ],
)
def test_what_cannot_be_done_is_said(arguments, cause):
    ran = command(f"run zeroing-races-transfer {arguments}")
    assert (ran.status, cause in " ".join(ran.err.split())) == (2, True), ran.err
