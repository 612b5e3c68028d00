"""The verdict sets what the kernels did beside what the sanitizer predicted."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sim.findings import Finding, FindingKind
from sim.replay.gaps import is_beyond_kernels
from sim.replay.layers import LayerSlice, distinct_caches
from sim.replay.orders import Swap
from sim.replay.outcome import Harmless, Outcome
from sim.replay.player import play
from sim.replay.recorder import Recorder
from sim.replay.script import Probe, Script, probe_of
from sim.replay.shapes import cost_of, shapes_of
from sim.replay.startup import first_reads, misplaced_pages
from sim.result import CrossCheck, ScaleError, Verdict

SEEDS = range(4, 65)
"""A stale page is tried so often, by its cost. One stale slot turns NaN under one seed in six."""

MAX_LAYER_SLICES = 8

_GEOMETRY = (FindingKind.BLOCK_SIZE_MISMATCH, FindingKind.INDEX_OVERFLOW)


def judge(
    recorder: Recorder,
    findings: Sequence[Finding],
    progress: Callable[[str, int, int], None] | None,
) -> CrossCheck:
    trial = _Trial(recorder, findings)
    trial.try_offsets()
    trial.try_orders()
    scripts = [(script, trial.provoke) for script in recorder.fault_slices]
    scripts += [(script, trial.replay) for script in trial.scripts_of_the_run()]
    counts = [sum(isinstance(action, Probe) for action in script) for script, _ in scripts]
    for done, (script, run) in enumerate(scripts, start=1):
        run(script)
        if progress:
            progress("kernel reads", sum(counts[:done]), sum(counts))
    if recorder.stream:
        recorder.stream.flush()
    trial.settle_disputes()
    for entry in recorder.ledger.entries():
        trial.weigh(*entry)
    trial.try_other_layers()
    trial.weigh_refusals()
    trial.weigh_findings()
    verdict, message = trial.verdict()
    is_whole = recorder.stream is not None or recorder.whole is not None
    return CrossCheck(
        device=recorder.target.device,
        kernels=recorder.target.kernels,
        unsupported=tuple(recorder.launcher.unsupported),
        verdict=verdict,
        launches=recorder.launcher.launches,
        reads=trial.reads,
        whole_run=is_whole and not (trial.at_start_up or recorder.gaps),
        message=message,
        scale_errors=tuple(trial.scale_errors),
    )


class _Trial:
    def __init__(self, recorder: Recorder, findings: Sequence[Finding]) -> None:
        self._recorder, self._findings, self._shapes = recorder, findings, recorder.shapes
        self.at_start_up = any(one.step is None and one.kind in _GEOMETRY for one in findings)
        if self.at_start_up:  # Only the sizes are on trial, so the layers get plain values.
            pools = recorder.pools.values()
            self._shapes = shapes_of(
                {p.name: [replace(g, caches=()) for g in p.groups] for p in pools}
            )
        self.reads = 0
        self.scale_errors: list[ScaleError] = []
        self._clean_reads = 0
        self._confirmations: list[str] = []
        self._surprises: list[str] = []
        self._latent: str | None = None
        """It says why the last true fault that was tried changed no output."""
        self._crosses_a_salt = False
        self._hazard = recorder.evidence.hazard

    def scripts_of_the_run(self) -> list[Script]:
        """Return what is left to play besides the findings' slices."""
        recorder = self._recorder
        if self.at_start_up:
            return [
                script
                for name, pool in recorder.pools.items()
                if pool.tiles
                for script in first_reads(pool, self._shapes[name], self._found_at_start_up(name))
            ]
        if recorder.whole is not None:
            return [recorder.whole]
        return [] if recorder.stream else self._affordable(list(recorder.sampler.slices()))

    def replay(self, script: Script) -> None:
        for probe, outcome in self._play(script):
            self._recorder.ledger.note(probe, outcome)

    def _affordable(self, scripts: list[Script]) -> list[Script]:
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
        probe = probe_of(script)
        if probe.cache is not None:
            self._try_layer(script, probe.cache)
        else:
            self._try_seeds(script, stale=probe.harmless is Harmless.STALE_BUT_FINITE)

    def settle_disputes(self) -> None:
        """Play the reads on which the evidence and the sanitizer differ."""
        for disputes in self._recorder.disputed.values():
            for script, faults in disputes:
                if self._surprises:
                    return
                if probe_of(script).predicted:
                    self.provoke(script)
                    continue
                self._try_seeds(script, stale=FindingKind.STALE_PAGE in faults.kinds)
                for place in sorted(faults.caches):
                    self._try_layer(script, place)

    def _try_seeds(self, script: Script, stale: bool) -> None:
        """Stale bytes may happen to be harmless, so a slice that has some gets other seeds."""
        share = self._recorder.budget / max(1, len(self._recorder.fault_slices))
        tries = min(max(int(share / self._cost(script)), SEEDS.start), SEEDS[-1])
        for attempt in range(tries):
            ((probe, outcome),) = self._play(script, attempt)
            self.weigh(probe, outcome)
            if not outcome.right or outcome.masked or not stale:
                return
        if probe.predicted:
            self._latent = f"the stale bytes were finite under {tries} seeds"

    def try_offsets(self) -> None:
        for name, pool in self._recorder.pools.items():
            kinds = self._found_at_start_up(name)
            for index, group in enumerate(pool.groups if pool.tiles else ()):
                missed = misplaced_pages(group, pool.num_blocks, self._recorder.launcher)
                symptom = (
                    f"in {group.offset_bits} bits, the offsets of {missed:,} of "
                    f"{pool.num_blocks:,} pages come out wrong"
                )
                if missed and index in kinds:
                    self._confirmations.append(symptom)
                elif missed or kinds.get(index) == FindingKind.INDEX_OVERFLOW:
                    self._surprises.append(f"the finding for group {index} is not true: {symptom}")

    def try_orders(self) -> None:
        orders = self._recorder.orders
        for swap in orders.swaps:
            self._try_swap(swap)
        if not orders.swaps:
            self._latent = orders.unplayed

    def _try_swap(self, swap: Swap) -> None:
        """If races are the only findings, the harmless order must be right."""
        alone = all(finding.kind == FindingKind.RACE for finding in self._findings)
        ((probe, harmless),) = self._play(swap.harmless)
        ((_, harmful),) = self._play(swap.harmful)
        self.reads += 2
        other = "the other order" if swap.as_issued else "the order of issue"
        if not harmless.right and alone:
            self._surprises.append(
                f"{self._where(probe)} is played in {other}, but {_symptom(harmless)}"
            )
        elif not harmless.right:
            self._latent = f"the race's victim is wrong in {other} too"
        elif harmful.right:
            self._latent = f"the read is right even if {swap.order}"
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

    def weigh_findings(self) -> None:
        """Judge the findings that came with no access, and so have been tried nowhere else."""
        recorder, evidence = self._recorder, self._recorder.evidence
        for finding in self._findings:
            kind, pool = finding.kind, recorder.pools[finding.pool or recorder.own_pool]
            if finding.step is None and kind in _GEOMETRY:
                tried = finding.group is not None and bool(pool.tiles)
            else:
                tried = kind in recorder.predicted_kinds or is_beyond_kernels(finding)
            if tried:
                continue
            if kind not in (FindingKind.POOL_ACCOUNTING, FindingKind.RACE):
                self._surprises.append(f"the {kind} finding belongs to no access of the run")
            elif (kind, pool.name, finding.block) in evidence.wrongly_free:
                hazard = f"block {finding.block} is in the free queue while it is still in use"
                self._hazard = self._hazard or hazard
            else:
                self._surprises.append(
                    f"block {finding.block} has a {kind} finding, but is never free while in use"
                )

    def try_other_layers(self) -> None:
        """The scripts stand for first layers. Try one clean slice for each other sort of layer."""
        cheapest: dict[int, Script] = {}
        for script in sorted(self._recorder.sampler.slices(), key=self._cost):
            cheapest.setdefault(probe_of(script).read.group, script)
        sorts = []
        for index, script in sorted(cheapest.items()):
            read = probe_of(script).read
            caches = self._shapes[read.pool].groups[index].caches
            sorts += [(script, place) for place in distinct_caches(read, caches)]
        for script, place in sorts[:MAX_LAYER_SLICES]:
            self._try_layer(script, place)

    def _try_layer(self, script: Script, place: int) -> None:
        layer = LayerSlice(
            script, place, self._shapes, self._recorder.launcher, self._recorder.seed
        )
        if place or layer.probe.predicted:
            self.weigh(layer.probe, layer.play())
        measured = [(error.group, error.layer) for error in self.scale_errors]
        if (layer.probe.read.group, layer.cache.layer) not in measured:
            self.scale_errors += filter(None, [layer.scale_error()])

    def weigh(self, probe: Probe, outcome: Outcome, times: int = 1) -> None:
        self.reads += times
        read, stale = probe.read, probe.predicted == FindingKind.STALE_PAGE
        miscoded = self._recorder.miscoded
        where = self._where(probe)
        if probe.predicted is None:
            self._clean_reads += times
            if not outcome.right:
                self._surprises.append(f"{where} has no finding, but {_symptom(outcome)}")
        elif outcome.right and not probe.harmless:
            self._surprises.append(f"{where} is a {probe.predicted}, but its output is right")
        elif stale and outcome.masked and outcome.right:
            self._latent = "these kernels mask at the load, so they never load the stale bytes"
        elif stale and outcome.masked and read.group not in miscoded:
            self._surprises.append(f"{where} loads no stale bytes, but {_symptom(outcome)}")
        elif stale and (outcome.wrong or outcome.refusal) and read.group not in miscoded:
            finite = _symptom(outcome._replace(nonfinite=0))
            self._surprises.append(f"stale bytes in {where} can only give NaN, but {finite}")
        elif not outcome.right:
            self._confirmations.append(_symptom(outcome) + self._whose(outcome))
        elif probe.harmless is Harmless.ACROSS_A_SALT:
            self._crosses_a_salt = True
        elif not stale:
            self._latent = probe.harmless

    def verdict(self) -> tuple[Verdict, str]:
        recorder, count = self._recorder, self._clean_reads
        if surprise := next(iter(self._surprises), recorder.evidence.disagreement):
            return Verdict.DISAGREE, surprise
        matched = "read matches" if count == 1 else "reads match"
        others = f"; {count:,} other {matched} the reference" if count else ""
        if self._confirmations:
            slices, faulty = len(recorder.fault_slices), recorder.faulty_reads
            part = f" ({slices} of {faulty:,} faulty reads replayed)" if slices < faulty else ""
            return Verdict.CONFIRMED, self._confirmations[0] + part + others
        if self._latent:
            return Verdict.LATENT, f"{self._latent}{others}"
        if recorder.gaps:
            return Verdict.NOT_APPLICABLE, f"the kernels cannot replay {recorder.gaps[0]}{others}"
        if self._hazard:
            return Verdict.LATENT, f"{self._hazard}, but no read has met the damage yet{others}"
        if self._crosses_a_salt:
            return Verdict.NOT_APPLICABLE, f"{Harmless.ACROSS_A_SALT}{others}"
        if self._findings:
            return Verdict.NOT_APPLICABLE, "the finding has no numeric effect"
        if not count:
            return Verdict.NOT_APPLICABLE, "the run made no read"
        return Verdict.CLEAN, f"{count:,} {matched} the reference"

    def _play(self, script: Script, attempt: int = 0) -> list[tuple[Probe, Outcome]]:
        return play(script, self._shapes, self._recorder.launcher, self._recorder.seed + attempt)

    def _cost(self, script: Script) -> float:
        return cost_of(script, self._shapes)

    def _found_at_start_up(self, pool: str) -> dict[int, FindingKind]:
        """Return the kind of each group's finding."""
        return {
            finding.group: FindingKind(finding.kind)
            for finding in self._findings
            if finding.step is None and finding.group is not None
            if (finding.pool or self._recorder.own_pool) == pool
        }

    def _where(self, probe: Probe) -> str:
        read = probe.read
        pool = "" if read.pool == self._recorder.own_pool else f" of the {read.pool} pool"
        return f"{read.request.id}'s read at step {read.step} in group {read.group}{pool}"

    def _whose(self, outcome: Outcome) -> str:
        stood_in = self._recorder.target.kernels != "kvsan" and not outcome.masked
        return " (in kvsan's kernel, not vLLM's)" if stood_in else ""


def _group_read_in(script: Script) -> tuple[str, int]:
    read = probe_of(script).read
    return read.pool, read.group


def _symptom(outcome: Outcome) -> str:
    if outcome.refusal:
        return f"the launch is refused: {outcome.refusal}"
    if outcome.nonfinite:
        return f"{outcome.nonfinite:,} of {outcome.outputs:,} outputs are NaN"
    return f"{outcome.wrong:,} of {outcome.outputs:,} outputs are wrong"
