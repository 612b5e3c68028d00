"""Decode runs change nothing: not a decision of the scheduler, and not an event of the worker."""

from collections import Counter
from dataclasses import replace
from random import Random
from unittest.mock import patch

from hypothesis import given

import sim
from sim.engines.builtin.blocks import BlockManager
from sim.trace import events
from sim.trace.decode_run import expand
from sim.trace.slots import touched
from tests.cases import decoding_scenario, random_scenario, randoms
from tests.support import events_of, full, scenario, start_engine


def meaning(case, row_by_row):
    """Count what each step does, with every access as the slots that it touches."""
    start, steps = events_of(case, row_by_row)
    pool, done, runs = start.pools[0], Counter(), 0
    for event in (event for step in steps for event in step):
        runs += isinstance(event, events.DecodeRun) and event.rows > 1
        for one in expand(event, pool) if isinstance(event, events.DecodeRun) else [event]:
            if isinstance(one, events.Access):
                slots = tuple(touched(one, pool.groups[one.group]))
                done[type(one), one.step, one.request.id, one.group, one.rejected_from, slots] += 1
            elif isinstance(one, events.RequestEvent):
                done[type(one), *plain(one)] += 1
            elif not isinstance(one, events.Cache):  # A run puts that off.
                done[one] += 1
    return done, runs


def plain(event):
    values = (getattr(event, name) for name in event.__struct_fields__)
    return [getattr(value, "id", value) for value in values]


@given(randoms)
def test_any_scenario_gives_the_same_events(rng):
    case = random_scenario(rng)
    with patch.object(BlockManager, "is_still_short", return_value=False):
        row_by_row, _ = meaning(case, row_by_row=True)
    assert meaning(case, row_by_row=False)[0] == row_by_row


@given(randoms)
def test_long_decodes_give_the_same_events(rng):
    case = decoding_scenario(rng)
    assert meaning(case, row_by_row=False)[0] == meaning(case, row_by_row=True)[0]


def test_those_cases_have_runs_with_and_without_drafts_and_steps_in_flight():
    with_runs = Counter()
    for seed in range(120):
        case = decoding_scenario(Random(seed))
        sort = bool(case.config.max_drafts), case.config.async_scheduling
        with_runs[sort] += meaning(case, row_by_row=False)[1] > 0
    assert len(with_runs) == 4
    assert min(with_runs.values()) >= 5


def test_a_steady_decoder_needs_a_decision_only_at_block_boundaries():
    steps = list(start_engine(scenario([full(16)], [(16, 160)]), row_by_row=False)[1])
    assert [step.tokens for step in steps] == [16] + [1] * 159
    assert sum(len(step.rows) for step in steps) <= 1 + 10 + 2


def test_a_design_that_spares_decode_rows_keeps_its_runs():
    case = scenario([full(16)], [(16, 160)], async_scheduling=True, speculative={"k": 3})
    other = replace(case.design, release_in_flight="as-asked", worker_table="append-only")
    assert meaning(replace(case, design=other), row_by_row=False)[1] > 0


def test_the_next_turn_hits_the_output_of_a_request_that_still_runs():
    first = {"prompt": [[100, 8]], "max_tokens": 60, "out_base": 500}
    second = {"prompt": [[100, 8], [500, 41]], "max_tokens": 1, "arrival": 40}
    result = sim.run(scenario([full(16)], [first, second], prefix_caching=True))
    assert (result.status, result.stats.prefix_hit_tokens) == ("clean", 48)
