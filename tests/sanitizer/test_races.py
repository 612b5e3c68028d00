"""A race is a missing order, whatever the timing. Order in any form is enough."""

from itertools import combinations

import pytest
from hypothesis import given

import sim
from sim.caches.groups import FullAttention
from sim.sanitizer.races import RaceChecker
from sim.trace.events import COPY, DEVICE, HOST, SCHEDULER, Mark, Transfer, Zero
from sim.trace.request import Request
from sim.trace.tokens import Tokens
from tests.cases import randoms
from tests.support import full, scenario

GROUPS = [FullAttention(block_size=4, kernel_block_size=4, dtype="bf16")]
REQUEST = Request("r0", 0, 0, Tokens([], 0), 8, 1)


def kinds(name, fixed=False, **settings):
    dotted = {key.replace("__", "."): value for key, value in settings.items()}
    return [found.kind for found in sim.run(sim.load(name, fixed=fixed, settings=dotted)).findings]


@pytest.mark.parametrize("latency", [1, 2, 50, 1000])
def test_zeroing_races_a_load_at_any_latency_and_the_fix_at_none(latency):
    assert kinds("zeroing-races-transfer", transfer__latency=latency) == ["race"]
    assert kinds("zeroing-races-transfer", fixed=True, transfer__latency=latency) == []


def test_a_wait_mends_it_as_well_as_skipping_does():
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


def random_ops(rng):
    """Zeroing, loads and stores on four blocks, with random waits."""
    ops, awaitable = [], []
    for number in range(rng.randint(2, 14)):
        waits = tuple(op for op in awaitable if rng.random() < 0.25)
        block, theirs = rng.randint(1, 4), rng.randint(1, 4)
        kind = rng.choice(["zero", "mark", "hear", "load", "load", "store"])
        if kind == "zero":
            op = Zero(number, [block], waits_for=waits)
        elif kind in ("mark", "hear"):
            op = Mark(number, waits_for=waits, **({"channel": SCHEDULER} if kind == "hear" else {}))
        else:
            route = (HOST, DEVICE, [theirs], [block]), (DEVICE, HOST, [block], [theirs])
            channel = rng.choice([COPY, f"network {number}"])
            op = Transfer(
                number,
                REQUEST,
                0,
                0,
                4,
                *route[kind == "store"],
                4,
                channel=channel,
                waits_for=waits,
            )
        ops.append(op)
        if kind not in ("zero", "hear"):
            awaitable.append(op)
    return ops


def racing_by_brute_force(ops):
    """Those that conflict with an earlier Op to which no chain of waits leads."""
    before = {}
    for place, op in enumerate(ops):
        direct = [one for one in ops[:place] if one.channel in (op.channel, SCHEDULER)]
        before[op] = {x for one in (*direct, *op.waits_for) for x in (one, *before[one])}

    def touched(op):
        if isinstance(op, Transfer):
            return {(op.source_pool, *op.sources): 0, (op.destination_pool, *op.destinations): 1}
        return {(DEVICE, *op.blocks): 1} if isinstance(op, Zero) else {}

    return {
        later
        for earlier, later in combinations(ops, 2)
        for page in touched(earlier).keys() & touched(later)
        if touched(earlier)[page] + touched(later)[page] and earlier not in before[later]
    }


@given(randoms)
def test_the_checker_agrees_with_the_closure_of_all_waits(rng):
    ops, checker = random_ops(rng), RaceChecker({DEVICE: GROUPS, HOST: GROUPS})
    assert {op for op in ops if checker.apply(DEVICE, op)} == racing_by_brute_force(ops)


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
