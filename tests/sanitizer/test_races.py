"""A race is a missing order, whatever the timing. Order in any form is enough."""

from itertools import combinations

import pytest
from hypothesis import given

import sim
from sim.caches.groups import FullAttention
from sim.sanitizer import Sanitizer
from sim.trace.events import (
    COMPUTE,
    COPY,
    DEVICE,
    HOST,
    SCHEDULER,
    Copy,
    Pool,
    Record,
    Start,
    Wait,
    Zero,
)
from tests.cases import randoms
from tests.support import full, scenario

GROUPS = (FullAttention(block_size=4, kernel_block_size=4, dtype="bf16"),)


def kinds(name, fixed=False, **settings):
    dotted = {key.replace("__", "."): value for key, value in settings.items()}
    return [found.kind for found in sim.run(sim.load(name, fixed=fixed, settings=dotted)).findings]


@pytest.mark.parametrize("latency", [1, 2, 50, 1000])
def test_zeroing_races_a_load_at_any_latency_and_the_fix_at_none(latency):
    assert kinds("zeroing-races-transfer", transfer__latency=latency) == ["race"]
    assert kinds("zeroing-races-transfer", fixed=True, transfer__latency=latency) == []


def test_a_wait_fixes_it_as_well_as_skipping_does():
    assert kinds("zeroing-races-transfer", design__load_order="always") == []
    assert kinds("zeroing-races-transfer", design__zeroing="never", kernel__loads="exact") == []


def test_skipping_the_zeroing_leaves_no_stale_tail_behind_a_load():
    """The sender's pages are smaller, so they do not reach the end of the receiver's block."""
    requests = [
        {"prompt": [[500, 20]], "max_tokens": 9, "remote": False},
        {"prompt": [[100, 4]], "max_tokens": 2, "arrival": 12},
    ]
    settings = {"requests": requests, "transfer.block_size": 2, "config.num_blocks": 10}
    result = sim.run(sim.load("zeroing-races-transfer", fixed=True, settings=settings))
    assert (result.status, result.paths["load"]) == ("clean", 1)
    assert result.paths["page-changed-format"]


def test_the_story_tells_both_accesses_and_the_handover_between_them():
    (found,) = sim.run("freed-under-step-in-flight").findings
    assert (found.step, found.request, found.block, found.pool) == (2, "b", 2, None)
    assert [event.event for event in found.history] == ["written", "freed", "taken", "transferred"]


def test_a_sender_that_frees_too_soon_races_in_its_own_pool():
    settings = {"design.release_in_transfer": "hold-destination", "requests.1.arrival": 2}
    (found,) = sim.run(sim.load("abort-during-transfer", settings=settings)).findings
    assert (found.kind, found.pool) == ("race", "prefill")
    assert found.message.startswith("in the prefill pool, ")


def random_events(rng):
    """Zeroing, and loads and stores of a slot or two, on three blocks and with random waits."""
    made, streams = [], [COMPUTE, COPY, "network 1", "network 2"]
    for number in range(rng.randint(2, 24)):
        stream, kind = (
            rng.choice(streams),
            rng.choice(["zero", "record", "record", "wait", "wait", "copy", "copy"]),
        )
        if kind == "zero":
            made.append(Zero(number, DEVICE, rng.choice(streams[:2]), (rng.randint(1, 3),)))
        elif kind == "record":
            made.append(Record(number, DEVICE, stream, number))
        elif kind == "wait":
            made.append(
                Wait(number, DEVICE, rng.choice([stream, SCHEDULER]), rng.randrange(number + 1))
            )
        else:
            unit, (source, pool) = rng.choice([1, 2, 4]), rng.sample([DEVICE, HOST], 2)
            pages = [(rng.randrange(4 // unit, 16 // unit),) for _ in range(2)]
            made.append(Copy(number, pool, stream, source, *pages, unit))
    return made


def racing_by_brute_force(events):
    """Those that conflict with an earlier event to which no chain of waits leads."""
    before = {}
    for event in events:
        direct = [one for one in before if one.stream in (event.stream, SCHEDULER)]
        if isinstance(event, Wait):
            direct += [x for x in before if isinstance(x, Record) and x.marker == event.marker]
        before[event] = {x for one in direct for x in (one, *before[one])}

    def touched(event):
        if isinstance(event, Zero):
            return {(DEVICE, 4 * event.blocks[0] + slot): 1 for slot in range(4)}
        if not isinstance(event, Copy):
            return {}
        ends = (event.source_pool, *event.sources, 0), (event.pool, *event.destinations, 1)
        slots = range(event.unit)
        return {(pool, page * event.unit + n): writes for pool, page, writes in ends for n in slots}

    return {
        later
        for earlier, later in combinations(events, 2)
        for slot in touched(earlier).keys() & touched(later)
        if touched(earlier)[slot] + touched(later)[slot] and earlier not in before[later]
    }


@given(randoms)
def test_the_checker_agrees_with_the_closure_of_all_waits(rng):
    pools = tuple(Pool(name=name, num_blocks=4, groups=GROUPS) for name in (DEVICE, HOST))
    events, sanitizer = random_events(rng), Sanitizer(Start(0, DEVICE, pools, concurrent=True))
    racing = {event for event in events if any(fault.race for fault in sanitizer.apply(event))}
    assert racing == racing_by_brute_force(events)


def test_a_recording_that_promises_deferred_frees_is_held_to_that(tmp_path):
    def audited(defers):
        request = {"prompt": [[1, 5]], "max_tokens": 4, "stop_after": 1}
        built = scenario([full()], [request], async_scheduling=True, defer_block_free=defers)
        sim.run(built, record=tmp_path / "steps.json")
        promise = {"config.defer_block_free": True}
        return sim.audit(tmp_path / "steps.json", settings=promise)

    assert audited(defers=True).status == "clean"
    (found,) = audited(defers=False).findings
    assert (found.kind, found.step, found.block, found.position) == ("race", 1, 2, 5)
