"""What must hold of the engine on any scenario."""

from itertools import islice
from random import Random
from unittest.mock import patch

from hypothesis import given

import sim
from sim.engines.watchdog import Watchdog
from tests.cases import random_scenario, randoms
from tests.support import start_engine


@given(randoms)
def test_every_request_ends_once_and_every_block_comes_back(rng):
    scenario = random_scenario(rng)
    engine, steps = start_engine(scenario)
    ended = []
    for count, step in enumerate(steps):
        assert count < 20_000, "the run hangs"
        assert step.tokens <= scenario.config.max_num_batched_tokens
        ended += step.finished + step.aborted + list(step.stalled or ())[:1]
    assert sorted(request.id for request in ended) == sorted(scenario.request_ids)
    free_queue = engine.core.free_queue()
    assert sorted(free_queue) == list(range(1, scenario.config.num_blocks))


@given(randoms)
def test_a_sound_design_raises_no_alarm(rng):
    result = sim.run(random_scenario(rng, sound=True), keep_going=True)
    assert [finding for finding in result.findings if finding.kind != "stall"] == []


def test_a_stalled_request_would_not_have_finished():
    stalls = 0
    for seed in range(300):
        scenario = random_scenario(Random(seed))
        if stall := next((step for step in start_engine(scenario)[1] if step.stalled), None):
            with patch.object(Watchdog, "hopeless", return_value=None):
                unwatched = list(islice(start_engine(scenario)[1], stall.index + 500))
            finished = [request.id for step in unwatched for request in step.finished]
            assert stall.stalled[0].id not in finished, seed
            stalls += 1
    assert stalls >= 10
