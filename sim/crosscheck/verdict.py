"""Set what the kernels did beside what the sanitizer predicted."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sim.core.codecs import Codec
from sim.core.findings import Finding
from sim.core.groups import Group
from sim.core.ops import Read, StateRead
from sim.core.request import Request
from sim.core.result import CrossCheck, ScaleError
from sim.core.tokens import Tokens
from sim.crosscheck.layers import LayerSlice, distinct_caches
from sim.crosscheck.outcome import Outcome
from sim.crosscheck.player import Player
from sim.crosscheck.recorder import Recorder
from sim.crosscheck.script import Probe, Script, Store, split_by_page
from sim.crosscheck.shapes import Shapes

SEEDS = range(4, 65)
"""How often a stale page is tried, by its cost. One stale slot turns NaN under one seed in six."""

MAX_LAYER_SLICES = 8


def judge(
    recorder: Recorder,
    granules: Sequence[int],
    findings: Sequence[Finding],
    progress: Callable[[str, int, int], None],
) -> CrossCheck:
    at_start_up = {finding.group: finding.kind for finding in findings if finding.step is None}
    if at_start_up:  # Only the geometry is on trial, so the layers get plain values.
        recorder.shapes = Shapes([replace(group, caches=()) for group in recorder.shapes.groups])
    trial = _Trial(recorder)
    faulty = list(recorder.fault_slices)
    others: list[Script] = []
    if at_start_up:
        for index, group in enumerate(recorder.shapes.groups):
            if group.is_attention or index in at_start_up:
                script = _first_read(index, group, granules[index], at_start_up.get(index))
                (faulty if index in at_start_up else others).append(script)
    elif recorder.stream:
        recorder.stream.flush()
    elif recorder.whole is not None:
        others = [recorder.whole]
    else:
        others = trial.affordable(list(recorder.clean_slices()))
    total = sum(isinstance(action, Probe) for script in faulty + others for action in script)
    for done, script in enumerate(faulty, start=1):
        trial.provoke(script)
        progress("kernel reads", done, total)
    done = len(faulty)
    for script in others:
        for probe, outcome in trial.player.play(script, recorder.seed):
            trial.weigh(probe, outcome)
            done += 1
            progress("kernel reads", done, total)
    for entry in recorder.ledger.entries():
        trial.weigh(*entry)
    trial.try_other_layers()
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
        self._excuse: str | None = None
        """Why a faulty read may have come out right."""

    def affordable(self, scripts: list[Script]) -> list[Script]:
        """Those that fit the budget; if none does, the cheapest."""
        chosen, left = [], float(self._recorder.budget)
        for script in scripts:
            if (cost := self._cost(script)) <= left:
                chosen.append(script)
                left -= cost
        return chosen or sorted(scripts, key=self._cost)[:1]

    def provoke(self, script: Script) -> None:
        """Play a finding's slice. Stale bytes may happen to be harmless, so try other seeds."""
        if isinstance(script[-1], Probe) and script[-1].cache is not None:
            self._try_layer(script, script[-1].cache)
            return
        share = self._recorder.budget / max(1, len(self._recorder.fault_slices))
        tries = min(max(int(share / self._cost(script)), SEEDS.start), SEEDS[-1])
        for attempt in range(tries):
            ((probe, outcome),) = self.player.play(script, self._recorder.seed + attempt)
            self.weigh(probe, outcome)
            if not outcome.right or outcome.masked or probe.predicted != "stale-page":
                return
        self._excuse = f"the stale bytes were finite under {tries} seeds"

    def try_other_layers(self) -> None:
        """The scripts stand for first layers. Try one clean slice for each other sort of layer."""
        cheapest: dict[int, tuple[Read, Script]] = {}
        for script in sorted(self._recorder.clean_slices(), key=self._cost):
            if isinstance(probe := script[-1], Probe) and isinstance(probe.read, Read):
                cheapest.setdefault(probe.read.group, (probe.read, script))
        sorts = [
            (script, place)
            for index, (read, script) in sorted(cheapest.items())
            for place in distinct_caches(read, self._recorder.shapes.groups[index].caches)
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
        where = f"{read.request.id}'s read at step {read.step} in group {read.group}"
        if probe.predicted is None:
            self._clean_reads += times
            if not outcome.right:
                self._surprises.append(f"{where} has no finding, but {_symptom(outcome)}")
        elif stale and outcome.masked and outcome.right:
            self._excuse = "these kernels mask at the load, so they never load the stale bytes"
        elif stale and outcome.masked and read.group not in miscoded:
            self._surprises.append(f"{where} loads no stale bytes, but {_symptom(outcome)}")
        elif stale and (outcome.wrong or outcome.refusal) and read.group not in miscoded:
            finite = _symptom(outcome._replace(nonfinite=0))
            self._surprises.append(f"stale bytes in {where} can only give NaN, but {finite}")
        elif not outcome.right:
            stood_in = self._recorder.target.kernels != "kvsan" and not outcome.masked
            whose = " (in kvsan's kernel, not vLLM's)" if stood_in else ""
            self._confirmations.append(_symptom(outcome) + whose)
        elif probe.predicted == "bad-scale":
            self._excuse = "these keys and values happen to fit the scale in use"
        elif probe.excuse:
            self._excuse = probe.excuse
        elif not stale:
            self._surprises.append(f"{where} is a {probe.predicted}, but its output is right")

    def verdict(self, findings: Sequence[Finding]) -> tuple[str, str]:
        if self._surprises:
            return "disagree", self._surprises[0]
        count = self._clean_reads
        matched = "read matches" if count == 1 else "reads match"
        others = f"; {count:,} other {matched} the reference" if count else ""
        if self._confirmations:
            slices, faulty = len(self._recorder.fault_slices), self._recorder.faulty_reads
            part = f" ({slices} of {faulty:,} faulty reads replayed)" if slices < faulty else ""
            return "confirmed", self._confirmations[0] + part + others
        if self._excuse:
            return "latent", self._excuse + others
        if any(finding.kind != "stall" and finding.request for finding in findings):
            return "latent", f"no read has met the damage yet{others}"
        if findings:
            return "not-applicable", "the finding has no numeric effect"
        if not count:
            return "not-applicable", "the run made no read"
        return "clean", f"{count:,} {matched} the reference"

    def _cost(self, script: Script) -> float:
        return sum(map(self._recorder.shapes.cost, script))


def _symptom(outcome: Outcome) -> str:
    if outcome.refusal:
        return f"the launch is refused: {outcome.refusal}"
    if outcome.nonfinite:
        return f"{outcome.nonfinite:,} of {outcome.outputs:,} outputs are NaN"
    return f"{outcome.wrong:,} of {outcome.outputs:,} outputs are wrong"


def _first_read(index: int, group: Group, granule: int, predicted: str | None) -> Script:
    """For a run that never started: one request's prefill, reaching into a second block."""
    length = group.block_size + 1
    request = Request("a first request", 0, 0, Tokens([], out_base=0), length, max_tokens=1)
    if group.kind == "mamba":
        return [Probe(StateRead(0, request, index, [1], 1, 2, 2, 0, (), 0), predicted)]
    codecs = (Codec(group.dtype),)
    read = Read(0, request, index, [1, 2], 0, length, length, 0, codecs, granule)
    return [Store(list(split_by_page(read, group))), Probe(read, predicted)]
