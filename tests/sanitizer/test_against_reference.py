"""The worker and the fast sanitizer together, against the slot-by-slot checker."""

from collections import Counter
from copy import copy
from dataclasses import asdict
from random import Random

from hypothesis import given

from kvsan_reference.checker import SlotChecker, Violation
from sim.engines.layout import resolve
from sim.engines.worker import Server
from sim.sanitizer import Sanitizer
from sim.sanitizer.story import tell
from tests.cases import damage, random_scenario, randoms
from tests.support import Unroller, spelled_tokens, start_engine


def first_faulty_step(rng, damaged):
    """Run both checkers, and require the same violations in every step up to the first faulty."""
    scenario = random_scenario(rng)
    layout, overlapping = resolve(scenario), scenario.config.async_scheduling
    if layout.unsettled:
        return []
    server = Server(scenario, layout)
    sanitizer, fast = Sanitizer(server.start), []

    def observe(event):
        for fault in sanitizer.apply(event):
            found = tell(fault, sanitizer.memories["device"], sanitizer.memories)
            assert found.history[-1].step == found.step
            steps = [entry.last_step for entry in found.history]
            assert steps == sorted(steps)
            violation = Violation(found.kind, found.request, found.group, found.position)
            fast.append((found.step, violation))

    unroller = Unroller(len(layout.groups))
    checker = SlotChecker(
        [asdict(group) | {"kind": group.kind} for group in layout.groups],
        spelled_tokens(scenario),
        loads=scenario.kernel.loads,
        tile=scenario.kernel.tile,
        async_scheduling=overlapping,
    )
    damage_from = rng.randint(0, 25) if damaged else 10**9
    for step in start_engine(scenario)[1]:
        if step.index >= damage_from and rng.random() < 0.3:
            step.rows, step.zero = [copy(row) for row in step.rows], list(step.zero)
            damage(rng, step, unroller.tables, layout.num_blocks)
        step.cached = []  # A recording, and so the reference, does not know who is cached.
        slow = checker.check(unroller.unroll(step))
        for event in server.workers["device"].execute(step):
            observe(event)
        assert _comparable(fast) == _comparable((step.index, violation) for violation in slow)
        if slow:
            return slow
    return []


def _comparable(found):
    """Which of two owners came first within a step is not in the spelled-out form."""
    first = {}
    for step, violation in found:  # A Mamba row can be two writes.
        first.setdefault((step, violation[:3]), (step, violation))
    found = set(first.values())
    clashes = {step for step, violation in found if violation.kind == "pool-accounting"}
    return clashes or found


@given(randoms)
def test_they_agree_on_faulty_designs(rng):
    first_faulty_step(rng, damaged=False)


@given(randoms)
def test_they_agree_on_damaged_steps(rng):
    first_faulty_step(rng, damaged=True)


def test_the_comparison_meets_every_kind_of_violation_and_clean_runs():
    kinds = Counter()
    for seed in range(1500):
        found = first_faulty_step(Random(seed), damaged=seed % 2)
        kinds.update({violation.kind for violation in found} or {"clean"})
    expected = {"clean", "stale-page", "wrong-read", "ring-overwrite", "wild-write"}
    assert {kind for kind, count in kinds.items() if count >= 10} == {*expected, "pool-accounting"}
