"""Once a run has ended, the kernels play what the recorder has kept."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sim.findings import Finding, FindingKind
from sim.replay.gaps import is_beyond_kernels
from sim.replay.layers import LayerSlice, distinct_caches
from sim.replay.races import Swap
from sim.replay.recorder import Recorder
from sim.replay.schedule import cost_of
from sim.replay.script import Harmless, Probe, Script, probe_of
from sim.replay.shapes import shapes_of
from sim.replay.startup import first_reads, try_offsets
from sim.replay.stream import Played, play
from sim.replay.verdict import Ground
from sim.result import CrossCheck, ScaleError

SEEDS = range(4, 65)
"""A stale page is tried so often, by its cost. One stale slot turns NaN under one seed in six."""
MAX_LAYER_SLICES = 8

_GEOMETRY = (FindingKind.BLOCK_SIZE_MISMATCH, FindingKind.INDEX_OVERFLOW)


class Trial:
    def __init__(self, recorder: Recorder, findings: Sequence[Finding]) -> None:
        self._recorder, self._findings, self._grounds = recorder, findings, recorder.grounds
        self._shapes = recorder.shapes
        self._at_start_up = any(one.step is None and one.kind in _GEOMETRY for one in findings)
        if self._at_start_up:  # Only the sizes are on trial, so the layers get plain values.
            pools = recorder.pools.values()
            plain = {pool.name: [replace(one, caches=()) for one in pool.groups] for pool in pools}
            self._shapes = shapes_of(plain)
        self._scale_errors: dict[tuple[int, int], ScaleError | None] = {}

    def judge(self, progress: Callable[[str, int, int], None] | None) -> CrossCheck:
        recorder, grounds = self._recorder, self._grounds
        scripts = self._try_start_up() or self._scripts_of_the_run()
        for swap in recorder.races.swaps:
            self._try_swap(swap)
        suspects, done = recorder.fault_slices, 0
        counts = [sum(isinstance(action, Probe) for action in one) for one in suspects + scripts]
        for number, script in enumerate(suspects + scripts):
            if number < len(suspects):
                self._provoke(script)
            else:
                grounds.weigh(self._play(script))
            done += counts[number]
            if progress:
                progress("kernel reads", done, sum(counts))
        if recorder.stream:
            grounds.weigh(recorder.stream.flush())
        for disputes in recorder.disputed.values():
            for script in disputes:
                if Ground.OUTPUT_DIFFERS not in grounds.found:
                    self._provoke(script)
        self._try_other_layers()
        for finding in self._findings:
            self._weigh_untried(finding)
        if (why := recorder.races.unplayed) and not recorder.races.swaps:
            if recorder.races.has_transfer:
                grounds.add(Ground.GAP, f"the kernels cannot confirm the race: {why}")
            else:
                grounds.add(Ground.HARMLESS_READ, why)
        for gap in recorder.gaps:
            grounds.add(Ground.GAP, f"the kernels cannot replay {gap}")
        return self._result()

    def _result(self) -> CrossCheck:
        recorder = self._recorder
        slices, faulty = len(recorder.fault_slices), recorder.faulty_reads
        replayed = f" ({slices} of {faulty:,} faulty reads replayed)" if slices < faulty else ""
        verdict, message = self._grounds.verdict(bool(self._findings), replayed)
        is_whole = recorder.stream is not None or recorder.whole is not None
        return CrossCheck(
            device=recorder.target.device,
            kernels=recorder.target.kernels,
            unsupported=tuple(recorder.launcher.unsupported),
            verdict=verdict,
            confirmed_on=self._grounds.confirmed_on(),
            launches=recorder.launcher.launches,
            reads=self._grounds.reads,
            whole_run=is_whole and not (self._at_start_up or recorder.gaps),
            message=message,
            scale_errors=tuple(filter(None, self._scale_errors.values())),
        )

    def _try_start_up(self) -> list[Script]:
        """Try each pool's offsets, and return made-up requests if the run stopped before any."""
        recorder, scripts = self._recorder, list[Script]()
        for pool in (pool for pool in recorder.pools.values() if pool.tiles):
            found = {
                finding.group: FindingKind(finding.kind)
                for finding in self._findings
                if finding.step is None and finding.group is not None
                if (finding.pool or recorder.own_pool) == pool.name
            }
            try_offsets(pool, found, recorder.launcher, self._grounds)
            if self._at_start_up:
                scripts += first_reads(pool, self._shapes[pool.name], found)
        return scripts

    def _scripts_of_the_run(self) -> list[Script]:
        """Return the whole run, or the samples that fit the budget and one for each other group."""
        recorder = self._recorder
        if recorder.stream or recorder.whole is not None:
            return [recorder.whole] if recorder.whole else []
        chosen, left = [], float(recorder.budget)
        for script in recorder.sampler.slices():
            if (cost := self._cost(script)) <= left:
                chosen.append(script)
                left -= cost
        seen = set(map(_group_read_in, chosen))
        return chosen + [one for group, one in self._cheapest().items() if group not in seen]

    def _cheapest(self) -> dict[tuple[int, str], Script]:
        """Return the cheapest sample of each group in each pool."""
        cheapest: dict[tuple[int, str], Script] = {}
        for script in sorted(self._recorder.sampler.slices(), key=self._cost):
            cheapest.setdefault(_group_read_in(script), script)
        return cheapest

    def _provoke(self, script: Script) -> None:
        """Play the slice of a read that the sanitizer or the evidence calls faulty."""
        probe = probe_of(script)
        if probe.cache is not None:
            self._try_layer(script, probe.cache)
            return
        self._try_seeds(script, probe)
        for place in () if probe.predicted else sorted(probe.miscoded):
            self._try_layer(script, place)

    def _try_seeds(self, script: Script, probe: Probe) -> None:
        """Stale bytes may happen to be harmless, so a slice that has some gets other seeds."""
        share = self._recorder.budget / max(1, len(self._recorder.fault_slices))
        tries = min(max(int(share / self._cost(script)), SEEDS.start), SEEDS[-1])
        for attempt in range(tries):
            ((_, outcome),) = self._play(script, attempt)
            self._grounds.weigh([(probe, outcome)])
            if not outcome.right or outcome.masked or probe.harmless != Harmless.STALE_BUT_FINITE:
                return
        if probe.predicted:
            message = f"the stale bytes were finite under {tries} seeds"
            self._grounds.add(Ground.HARMLESS_READ, message)

    def _try_swap(self, swap: Swap) -> None:
        """If races are the only findings, the harmless order must be right."""
        ((probe, harmless),) = self._play(swap.harmless)
        ((_, harmful),) = self._play(swap.harmful)
        grounds, other = (
            self._grounds,
            "the other order" if swap.as_issued else "the order of issue",
        )
        grounds.reads += 2
        if not harmless.right and all(one.kind == FindingKind.RACE for one in self._findings):
            message = f"{grounds.where(probe.read)} is played in {other}, but {harmless}"
            grounds.add(Ground.OUTPUT_DIFFERS, message)
        elif not harmless.right:
            grounds.add(Ground.HARMLESS_READ, f"the race's victim is wrong in {other} too")
        elif harmful.right:
            grounds.add(Ground.HARMLESS_READ, f"the read is right even if {swap.order}")
        else:
            harm = f"{harmful} in {probe.read.request.id}'s read"
            grounds.add_wrong_output(harmful, f"if {swap.order}, {harm}; in {other} they are right")

    def _try_other_layers(self) -> None:
        """The scripts stand for first layers. Try one clean slice for each other sort of layer."""
        of_groups: dict[int, Script] = {}
        for (index, _), script in self._cheapest().items():
            of_groups.setdefault(index, script)
        sorts = []
        for index, script in sorted(of_groups.items()):
            read = probe_of(script).read
            caches = self._recorder.pools[read.pool].groups[index].caches
            sorts += [(script, place) for place in distinct_caches(read, caches)]
        for script, place in sorts[:MAX_LAYER_SLICES]:
            self._try_layer(script, place)

    def _try_layer(self, script: Script, place: int) -> None:
        recorder, probe = self._recorder, probe_of(script)
        layer = LayerSlice(script, place, recorder.pools)
        if place or probe.predicted:
            self._grounds.weigh(layer.play(recorder.launcher, recorder.seed))
        key = probe.read.group, layer.cache.layer
        if not self._scale_errors.get(key):
            self._scale_errors[key] = layer.scale_error(recorder.launcher, recorder.seed)

    def _weigh_untried(self, finding: Finding) -> None:
        """Judge a finding if it came with no access, and so has been tried nowhere else."""
        recorder, kind, block = self._recorder, finding.kind, finding.block
        pool, add = finding.pool or recorder.own_pool, self._grounds.add
        if finding.step is None and kind in _GEOMETRY:
            is_tried = finding.group is not None and bool(recorder.pools[pool].tiles)
        else:
            is_tried = kind in recorder.predicted_kinds or is_beyond_kernels(finding)
        if is_tried:
            return
        if kind not in (FindingKind.POOL_ACCOUNTING, FindingKind.RACE):
            add(Ground.OUTPUT_DIFFERS, f"the {kind} finding belongs to no access of the run")
        elif (kind, block) in recorder.owners[pool].wrongly_free:
            fact = f"block {block} is in the free queue while it is still in use"
            add(Ground.UNREAD_DAMAGE, f"{fact}, but no read has met the damage yet")
        else:
            claim = f"block {block} has a {kind} finding"
            add(Ground.OUTPUT_DIFFERS, f"{claim}, but is never free while in use")

    def _play(self, script: Script, attempt: int = 0) -> Played:
        return play(script, self._shapes, self._recorder.launcher, self._recorder.seed + attempt)

    def _cost(self, script: Script) -> float:
        return cost_of(script, self._shapes)


def _group_read_in(script: Script) -> tuple[int, str]:
    read = probe_of(script).read
    return read.group, read.pool
