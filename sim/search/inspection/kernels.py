"""The wiring of the cross-check: it hears of each Op, and of what the sanitizer made of it.

Importing this imports torch, which a plain run spares.
"""

from collections.abc import Callable, Mapping, Sequence

from sim.findings import Finding
from sim.replay import verdict
from sim.replay.device import Target
from sim.replay.orders import Meeting
from sim.replay.recorder import Pool, Prediction, Recorder
from sim.result import CrossCheck
from sim.sanitizer.fault import Fault
from sim.sanitizer.races import Race
from sim.search.inspection.pools import PoolView
from sim.trace.ops import Op, Read


class KernelCheck:
    def __init__(self, pools: Mapping[str, PoolView], target: Target, seed: int) -> None:
        self._pools = pools
        described = {
            name: Pool(pool.groups, pool.num_blocks, pool.layout.granules if pool.layout else ())
            for name, pool in pools.items()
        }
        self._recorder = Recorder(described, target, seed)

    def observe(
        self, pool: str, op: Op, fault: Fault | None, is_new: bool, race: Race | None
    ) -> None:
        kind = fault.kind if fault else None
        cache = fault.miscoding.cache if fault and fault.miscoding else None
        meeting = Meeting(race.earlier.op, op, race.later.pool, race.block) if race else None
        self._recorder.record(op, pool, Prediction(kind, is_new, cache, meeting))
        # A read has one fault at most, so a stale page can hide a bad codec.
        codecs = self._pools[pool].sanitizer.codecs
        if kind == "stale-page" and isinstance(op, Read) and codecs.check(op):
            self._recorder.miscoded.add(op.group)

    def observe_free_queue(
        self, pool: str, step: int, free_queue: Sequence[int], in_flight: bool
    ) -> None:
        """No Op shows the free queue, and the findings about it need evidence too."""
        self._recorder.evidence.note_free_queue(pool, step, free_queue, in_flight)

    def conclude(
        self, findings: Sequence[Finding], progress: Callable[[str, int, int], None]
    ) -> CrossCheck:
        return verdict.judge(self._recorder, findings, progress)
