"""Set what the kernels did beside what the sanitizer predicted."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sim.findings import Finding
from sim.replay.excuses import ACROSS_A_SALT
from sim.replay.gaps import is_beyond_kernels
from sim.replay.layers import LayerSlice, distinct_caches
from sim.replay.orders import Swap
from sim.replay.outcome import Outcome
from sim.replay.player import Player
from sim.replay.recorder import Recorder
from sim.replay.script import Probe, Script
from sim.replay.shapes import cost_of, shapes_of
from sim.replay.startup import first_reads, misplaced_pages
from sim.result import CrossCheck, ScaleError
from sim.trace.ops import DEVICE, Read

SEEDS = range(4, 65)
"""How often a stale page is tried, by its cost. One stale slot turns NaN under one seed in six."""

MAX_LAYER_SLICES = 8

_GEOMETRY = ("block-size-mismatch", "index-overflow")


def judge(
    recorder: Recorder, findings: Sequence[Finding], progress: Callable[[str, int, int], None]
) -> CrossCheck:
    at_start_up = any(finding.step is None and finding.kind in _GEOMETRY for finding in findings)
    if at_start_up:  # Only the geometry is on trial, so the layers get plain values.
        recorder.shapes = shapes_of(
            {
                name: [replace(group, caches=(), table_width=0) for group in pool.groups]
                for name, pool in recorder.pools.items()
            }
        )
    trial = _Trial(recorder)
    trial.try_offsets(findings)
    trial.try_orders(alone=all(finding.kind == "race" for finding in findings))
    faulty = list(recorder.fault_slices)
    others: list[Script] = []
    if at_start_up:
        for name, pool in recorder.pools.items():
            if pool.granules:
                kinds = _at_start_up(findings, name)
                others += first_reads(name, recorder.shapes[name], pool.granules, kinds)
    elif recorder.stream:
        recorder.stream.flush()
    elif recorder.whole is not None:
        others = [recorder.whole]
    else:
        others = trial.affordable(list(recorder.sampler.slices()))
    total = sum(isinstance(action, Probe) for script in faulty + others for action in script)
    for done, script in enumerate(faulty, start=1):
        trial.provoke(script)
        progress("kernel reads", done, total)
    done = len(faulty)
    trial.settle_disputes()
    for script in others:
        for probe, outcome in trial.player.play(script, recorder.seed):
            trial.weigh(probe, outcome)
            done += 1
            progress("kernel reads", done, total)
    for entry in recorder.ledger.entries():
        trial.weigh(*entry)
    trial.try_other_layers()
    trial.weigh_refusals()
    trial.weigh_findings(findings)
    verdict, message = trial.verdict(findings)
    return CrossCheck(
        device=recorder.target.device,
        kernels=recorder.target.kernels,
        unsupported=tuple(recorder.launcher.unsupported),
        verdict=verdict,
        launches=recorder.launcher.launches,
        reads=trial.reads,
        whole_run=(recorder.stream is not None or recorder.whole is not None) and not at_start_up,
        message=message,
        scale_errors=tuple(trial.scale_errors),
    )


class _Trial:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.player = Player(recorder.shapes, recorder.launcher)
        self.reads = 0
        self.scale_errors: list[ScaleError] = []
        self._clean_reads = 0
        self._confirmations: list[str] = []
        self._surprises: list[str] = []
        self._excuses: list[str] = []
        """Why faulty reads may have come out right."""
        self._hazard = recorder.evidence.hazard

    def affordable(self, scripts: list[Script]) -> list[Script]:
        """Return those that fit the budget, and the cheapest of each group that has none."""
        chosen, left = [], float(self._recorder.budget)
        for script in scripts:
            if (cost := self._cost(script)) <= left:
                chosen.append(script)
                left -= cost
        seen = set(map(_group_read_in, chosen))
        for script in sorted(scripts, key=self._cost):
            if _group_read_in(script) not in seen:
                chosen.append(script)
                seen.add(_group_read_in(script))
        return chosen

    def provoke(self, script: Script) -> None:
        """Play a finding's slice."""
        probe = script[-1]
        assert isinstance(probe, Probe)
        if probe.cache is not None:
            self._try_layer(script, probe.cache)
        else:
            self._try_seeds(script, probe.predicted == "stale-page" and bool(probe.excuse))

    def settle_disputes(self) -> None:
        """Play the reads on which the evidence and the sanitizer differ."""
        for (predicted, faults, _, _), scripts in self._recorder.disputed.items():
            for script in scripts:
                if self._surprises:
                    return
                if predicted:
                    self.provoke(script)
                    continue
                self._try_seeds(script, stale="stale-page" in faults.kinds)
                for place in sorted(faults.caches):
                    self._try_layer(script, place)

    def _try_seeds(self, script: Script, stale: bool) -> None:
        """Stale bytes may happen to be harmless, so a slice that has some gets other seeds."""
        share = self._recorder.budget / max(1, len(self._recorder.fault_slices))
        tries = min(max(int(share / self._cost(script)), SEEDS.start), SEEDS[-1])
        for attempt in range(tries):
            ((probe, outcome),) = self.player.play(script, self._recorder.seed + attempt)
            self.weigh(probe, outcome)
            if not outcome.right or outcome.masked or not stale:
                return
        if probe.predicted:
            self._excuses.append(f"the stale bytes were finite under {tries} seeds")

    def try_offsets(self, findings: Sequence[Finding]) -> None:
        for name, pool in self._recorder.pools.items():
            kinds = _at_start_up(findings, name)
            for index, group in enumerate(pool.groups if pool.granules else ()):
                missed = misplaced_pages(group, pool.num_blocks, self._recorder.launcher)
                symptom = (
                    f"in {group.offset_bits} bits, the offsets of {missed:,} of "
                    f"{pool.num_blocks:,} pages come out wrong"
                )
                if missed and index in kinds:
                    self._confirmations.append(symptom)
                elif missed or kinds.get(index) == "index-overflow":
                    self._surprises.append(f"the finding for group {index} is not true: {symptom}")

    def try_orders(self, alone: bool) -> None:
        """`alone` says that races are the only findings, so the harmless order must be right."""
        orders = self._recorder.orders
        for swap in orders.swaps:
            self._try_swap(swap, alone)
        if orders.unplayed and not orders.swaps:
            self._excuses.append(orders.unplayed)

    def _try_swap(self, swap: Swap, alone: bool) -> None:
        ((probe, harmless),) = self.player.play(swap.harmless, self._recorder.seed)
        ((_, harmful),) = self.player.play(swap.harmful, self._recorder.seed)
        self.reads += 2
        other = "the other order" if swap.as_issued else "the order of issue"
        if not harmless.right and alone:
            self._surprises.append(
                f"{_where(probe)} is played in {other}, but {_symptom(harmless)}"
            )
        elif not harmless.right:
            self._excuses.append(f"the race's victim is wrong in {other} too")
        elif harmful.right:
            self._excuses.append(f"the read is right even if {swap.order}")
        else:
            self._confirmations.append(
                f"if {swap.order}, {_symptom(harmful)} in {probe.read.request.id}'s read"
                f"{self._whose(harmful)}; in {other} they are right"
            )

    def weigh_refusals(self) -> None:
        for found, why in self._recorder.refusals.items():
            if found:
                self._confirmations.append(why)
            else:
                self._surprises.append(f"with no finding, {why}")

    def weigh_findings(self, findings: Sequence[Finding]) -> None:
        """Judge the findings that came with no Op, and so have been tried nowhere else."""
        recorder, evidence = self._recorder, self._recorder.evidence
        for finding in findings:
            kind, pool = finding.kind, recorder.pools[finding.pool or DEVICE]
            if finding.step is None and kind in _GEOMETRY:
                tried = finding.group is not None and bool(pool.granules)
            else:
                tried = kind in recorder.predicted_kinds or is_beyond_kernels(finding)
            if tried:
                continue
            if kind not in ("pool-accounting", "race"):
                self._surprises.append(f"the {kind} finding belongs to no access of the run")
            elif evidence.was_wrongly_free(finding):
                hazard = f"block {finding.block} is in the free queue while it is still in use"
                self._hazard = self._hazard or hazard
            else:
                self._surprises.append(
                    f"block {finding.block} has a {kind} finding, but is never free while in use"
                )

    def try_other_layers(self) -> None:
        """The scripts stand for first layers. Try one clean slice for each other sort of layer."""
        cheapest: dict[int, tuple[Read, Script]] = {}
        for script in sorted(self._recorder.sampler.slices(), key=self._cost):
            if isinstance(probe := script[-1], Probe) and isinstance(probe.read, Read):
                cheapest.setdefault(probe.read.group, (probe.read, script))
        sorts = [
            (script, place)
            for index, (read, script) in sorted(cheapest.items())
            for place in distinct_caches(read, self._recorder.pools[DEVICE].groups[index].caches)
        ]
        for script, place in sorts[:MAX_LAYER_SLICES]:
            self._try_layer(script, place)

    def _try_layer(self, script: Script, place: int) -> None:
        layer = LayerSlice(script, place, self._recorder.shapes, self.player)
        if place or layer.probe.predicted:
            self.weigh(layer.probe, layer.play(self._recorder.seed))
        measured = [(error.group, error.layer) for error in self.scale_errors]
        if (layer.probe.read.group, layer.cache.layer) not in measured:
            self.scale_errors += filter(None, [layer.scale_error(self._recorder.seed)])

    def weigh(self, probe: Probe, outcome: Outcome, times: int = 1) -> None:
        self.reads += times
        read, stale = probe.read, probe.predicted == "stale-page"
        miscoded = self._recorder.miscoded
        where = _where(probe)
        if probe.predicted is None:
            self._clean_reads += times
            if not outcome.right:
                self._surprises.append(f"{where} has no finding, but {_symptom(outcome)}")
        elif outcome.right and not probe.excuse:
            self._surprises.append(f"{where} is a {probe.predicted}, but its output is right")
        elif stale and outcome.masked and outcome.right:
            self._excuses.append(
                "these kernels mask at the load, so they never load the stale bytes"
            )
        elif stale and outcome.masked and read.group not in miscoded:
            self._surprises.append(f"{where} loads no stale bytes, but {_symptom(outcome)}")
        elif stale and (outcome.wrong or outcome.refusal) and read.group not in miscoded:
            finite = _symptom(outcome._replace(nonfinite=0))
            self._surprises.append(f"stale bytes in {where} can only give NaN, but {finite}")
        elif not outcome.right:
            self._confirmations.append(_symptom(outcome) + self._whose(outcome))
        elif probe.excuse and not stale:
            self._excuses.append(probe.excuse)

    def verdict(self, findings: Sequence[Finding]) -> tuple[str, str]:
        if surprise := next(iter(self._surprises), self._recorder.evidence.disagreement):
            return "disagree", surprise
        count = self._clean_reads
        matched = "read matches" if count == 1 else "reads match"
        others = f"; {count:,} other {matched} the reference" if count else ""
        if self._confirmations:
            slices, faulty = len(self._recorder.fault_slices), self._recorder.faulty_reads
            part = f" ({slices} of {faulty:,} faulty reads replayed)" if slices < faulty else ""
            return "confirmed", self._confirmations[0] + part + others
        if hazards := [why for why in self._excuses if why != ACROSS_A_SALT]:
            return "latent", hazards[-1] + others
        if self._hazard:
            return "latent", f"{self._hazard}, but no read has met the damage yet{others}"
        if self._excuses:
            return "not-applicable", ACROSS_A_SALT + others
        if findings:
            return "not-applicable", "the finding has no numeric effect"
        if not count:
            return "not-applicable", "the run made no read"
        return "clean", f"{count:,} {matched} the reference"

    def _cost(self, script: Script) -> float:
        return cost_of(script, self._recorder.shapes)

    def _whose(self, outcome: Outcome) -> str:
        stood_in = self._recorder.target.kernels != "kvsan" and not outcome.masked
        return " (in kvsan's kernel, not vLLM's)" if stood_in else ""


def _group_read_in(script: Script) -> tuple[str, int]:
    probe = script[-1]
    assert isinstance(probe, Probe)
    return probe.pool, probe.read.group


def _symptom(outcome: Outcome) -> str:
    if outcome.refusal:
        return f"the launch is refused: {outcome.refusal}"
    if outcome.nonfinite:
        return f"{outcome.nonfinite:,} of {outcome.outputs:,} outputs are NaN"
    return f"{outcome.wrong:,} of {outcome.outputs:,} outputs are wrong"


def _at_start_up(findings: Sequence[Finding], pool: str) -> dict[int, str]:
    """The kind of each group's finding."""
    return {
        finding.group: finding.kind
        for finding in findings
        if finding.step is None and finding.group is not None and (finding.pool or DEVICE) == pool
    }


def _where(probe: Probe) -> str:
    read, pool = probe.read, "" if probe.pool == DEVICE else f" of the {probe.pool} pool"
    return f"{read.request.id}'s read at step {read.step} in group {read.group}{pool}"
