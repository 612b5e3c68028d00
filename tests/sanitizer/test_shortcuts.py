"""The short way for decode rows gives what their Writes and Reads would."""

from copy import copy
from dataclasses import replace
from random import Random

import pytest
from hypothesis import given

from sim.engines.layout import resolve
from sim.engines.worker import Worker
from sim.sanitizer.sanitizer import Sanitizer
from sim.sanitizer.story import tell
from sim.trace.events import Copy, Read, Release, Take, Zero
from tests.cases import damage, random_scenario, randoms
from tests.support import Unroller, full, scenario, sliding, start_engine


class Judge:
    def __init__(self, case, short):
        layout = resolve(case)
        self.sanitizer = Sanitizer(layout.groups, layout.num_blocks)
        shortcuts = self.sanitizer if short else None
        self.worker = Worker(layout, case.config.async_scheduling, self._observe, shortcuts)
        self.blocks, self.findings, self.reads = range(layout.num_blocks), [], 0

    def _observe(self, op):
        self.reads += isinstance(op, Read)
        if fault := self.sanitizer.apply(op):
            self.findings.append(tell(fault, self.sanitizer))

    def knowledge(self):
        sanitizer, reads = self.sanitizer, self.sanitizer.reads
        pages = [
            (block, *one[:2], *one[3:], one.write.request, one.write.last_step)
            for block in self.blocks
            for one in sanitizer.shadow.page(block)
        ]
        counts = sanitizer.slots_written, sanitizer.slots_read, reads.leftovers_loaded
        return self.findings, counts, pages


def compare(case, rng, damage_from=10**9):
    short, long = Judge(case, short=True), Judge(case, short=False)
    unroller = Unroller(len(case.config.groups))
    for step in start_engine(case)[1]:
        damaged = step.index >= damage_from and rng.random() < 0.3
        if damaged:
            step.rows, step.zero = [copy(row) for row in step.rows], list(step.zero)
            damage(rng, step, unroller.tables, case.config.num_blocks)
        unroller.unroll(step)
        short.worker.execute(step)
        long.worker.execute(step)
        if step.finished or damaged or rng.random() < 0.1:
            assert short.knowledge() == long.knowledge()
    return short.reads, long.reads


@given(randoms)
def test_an_append_only_table_changes_none_of_that(rng):
    case = random_scenario(rng)
    compare(replace(case, design=replace(case.design, worker_table="append-only")), rng, 3)


@given(randoms)
def test_findings_counts_and_pages_are_the_same(rng):
    compare(random_scenario(rng), rng)


@given(randoms)
def test_damage_to_a_proved_page_is_seen_alike(rng):
    compare(random_scenario(rng), rng, damage_from=rng.randint(0, 25))


def test_steady_decoding_needs_no_read():
    case = scenario([full(8), sliding(4, 10)], [(13, 60), (21, 70)], num_blocks=40)
    short, long = compare(case, Random(0))
    assert short <= 12
    assert long > 150


def steady_pair():
    """r0 has its first 18 positions from block 1 on, and has settled the last two rows."""
    case = scenario([full(8)], [(16, 60), (4, 60)], num_blocks=40)
    judge, steps = Judge(case, short=True), start_engine(case)[1]
    first = next(steps)
    for step in (first, next(steps), next(steps)):
        judge.worker.execute(step)
    mine, other = (row.request for row in first.rows)
    assert judge.sanitizer.settle(mine, 17, 18, 2)
    return judge.sanitizer, mine, other


@pytest.mark.parametrize(
    "touch",
    [
        lambda mine, other, newest: Zero(3, [1]),
        lambda mine, other, newest: Copy(3, 30, newest),
        lambda mine, other, newest: Take(3, other, 0, 1, [newest], True),
        lambda mine, other, newest: Take(3, other, 0, 1, [newest], False),
        lambda mine, other, newest: Take(3, mine, 0, 0, [30], False),
        lambda mine, other, newest: Release(3, mine, 0, 0, [1], "window"),
    ],
    ids=["zeroed", "copied onto", "hit", "taken", "replaced", "released"],
)
def test_a_touch_ends_a_proof_whatever_the_worker_makes_of_it(touch):
    untouched, mine, _ = steady_pair()
    assert untouched.settle(mine, 18, 19, 3)
    sanitizer, mine, other = steady_pair()
    sanitizer.apply(touch(mine, other, sanitizer.ownership.holding(mine, 0).table[-1]))
    assert not sanitizer.settle(mine, 18, 19, 3)
