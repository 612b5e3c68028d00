"""The short way for decode rows gives what their Writes and Reads would."""

from random import Random

from hypothesis import given

from sim.core.ops import Read
from sim.layout import resolve
from sim.sanitizer.sanitizer import Sanitizer
from sim.sanitizer.story import tell
from sim.worker import Worker
from tests.cases import random_scenario, randoms
from tests.support import full, scenario, sliding, start_engine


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
            (block, *one[:2], *one[3:], one.write.request, one.write.step, one.write.last_step)
            for block in self.blocks
            for one in sanitizer.shadow.page(block)
        ]
        counts = sanitizer.slots_written, reads.slots_read, reads.leftovers_loaded
        return self.findings, counts, pages


def compare(case, rng):
    short, long = Judge(case, short=True), Judge(case, short=False)
    for step in start_engine(case)[1]:
        short.worker.execute(step)
        long.worker.execute(step)
        if step.finished or rng.random() < 0.1:
            assert short.knowledge() == long.knowledge()
    return short.reads, long.reads


@given(randoms)
def test_findings_counts_and_pages_are_the_same(rng):
    compare(random_scenario(rng), rng)


def test_steady_decoding_needs_no_read():
    case = scenario([full(8), sliding(4, 10)], [(13, 60), (21, 70)], num_blocks=40)
    short, long = compare(case, Random(0))
    assert short <= 12
    assert long > 150
