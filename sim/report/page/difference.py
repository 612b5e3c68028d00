"""This module finds the first step in which two designs treat the same requests differently."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import asdict

from sim.report.page.streams import Action
from sim.report.page.watching import StepWatcher
from sim.trace.events import Access, Copy, EndStep, Pool, TableEdit, Zero
from sim.trace.slots import touched, touched_blocks

FIRST_REACH = 8
"""Most designs differ early, and a replay row by row is slow."""


def first_difference(
    replays: Sequence[Callable[[StepWatcher], None]], last_step: int
) -> int | None:
    """Replay both runs ever further, as far as `last_step`."""
    reach = min(FIRST_REACH, last_step)
    while True:
        one, other = watchers = _Fingerprints(reach), _Fingerprints(reach)
        for replay, watcher in zip(replays, watchers, strict=True):
            replay(watcher)
        unequal = one.of_steps.items() ^ other.of_steps.items()
        if unequal or reach == last_step:
            return min((step for step, _ in unequal), default=None)
        reach = min(8 * reach, last_step)


class _Fingerprints(StepWatcher):
    """It makes a hash of what each step does, in whatever order."""

    row_by_row = True
    """Two runs may bundle the same rows into different DecodeRuns."""

    def __init__(self, last_step: int) -> None:
        super().__init__(last_step)
        self.of_steps: Counter[int] = Counter()

    def end_step(self, end: EndStep, actions: list[Action]) -> None:
        self.of_steps[self.now] += hash((end.tokens, end.blocks_in_use))
        for event, _, awaited in actions:
            if isinstance(event, Access | TableEdit | Zero | Copy):
                self.of_steps[self.now] += _hash_of(event, self.pools[event.pool]) + bool(awaited)


def _hash_of(event: Access | TableEdit | Zero | Copy, pool: Pool) -> int:
    """Each run has Request objects of its own, and of an address only the touched slots count."""
    values = asdict(event)
    if request := values.get("request"):
        values["request"] = request.id
    if isinstance(event, Access):
        group = pool.groups[event.group]
        values["base"] = next(touched(event, group), None)
        values["blocks"] = touched_blocks(event, group)
    return hash((type(event), *values.values()))
