"""The verdict sets what the kernels and the evidence show beside what the sanitizer predicted.

A finding with neither evidence nor a wrong output disagrees. So does a stray write or free, a block
with two owners or a race that has evidence and no finding. A read that has evidence and no finding
is replayed, and disagrees if its output is wrong. A stale page is latent if its bytes were finite
under every seed tried, which are 4 to 64, or if the kernels mask at the load.
"""

from enum import IntEnum, auto

from sim.findings import FindingKind
from sim.replay.script import Harmless, Probe
from sim.replay.stream import Outcome, Played
from sim.result import Verdict
from sim.trace.events import Read


class Ground(IntEnum):
    """These are the grounds for a verdict. The first of them that a run has decides."""

    OUTPUT_DIFFERS = auto()
    EVIDENCE_DIFFERS = auto()
    WRONG_ON_THE_ENGINES_KERNEL = auto()
    WRONG_OUTPUT = auto()
    REFUSED_EVENT = auto()
    HARMLESS_READ = auto()
    GAP = auto()
    UNREAD_DAMAGE = auto()
    ACROSS_A_SALT = auto()


_VERDICTS = {
    Ground.OUTPUT_DIFFERS: Verdict.DISAGREE,
    Ground.EVIDENCE_DIFFERS: Verdict.DISAGREE,
    Ground.WRONG_ON_THE_ENGINES_KERNEL: Verdict.CONFIRMED,
    Ground.WRONG_OUTPUT: Verdict.CONFIRMED,
    Ground.REFUSED_EVENT: Verdict.CONFIRMED,
    Ground.HARMLESS_READ: Verdict.LATENT,
    Ground.GAP: Verdict.NOT_APPLICABLE,
    Ground.UNREAD_DAMAGE: Verdict.LATENT,
    Ground.ACROSS_A_SALT: Verdict.NOT_APPLICABLE,
}


class Grounds:
    """It keeps the first message for each ground, so any number of reads fit in it."""

    def __init__(self, own_pool: str, kernels: str) -> None:
        self._own_pool, self._kernels = own_pool, kernels
        self.found: dict[Ground, str] = {}
        self.reads = 0
        self._clean_reads = 0

    def add(self, ground: Ground, message: str) -> None:
        self.found.setdefault(ground, message)

    def add_wrong_output(self, outcome: Outcome, message: str) -> None:
        is_engines = outcome.masked  # Only vLLM's own attention says so.
        self.add(Ground.WRONG_ON_THE_ENGINES_KERNEL if is_engines else Ground.WRONG_OUTPUT, message)

    def weigh(self, played: Played) -> None:
        self.reads += len(played)
        for probe, outcome in played:
            self._clean_reads += probe.predicted is None
            if contradiction := self._contradiction(probe, outcome):
                self.add(Ground.OUTPUT_DIFFERS, contradiction)
            elif not outcome.right:
                self.add_wrong_output(outcome, str(outcome))
            elif probe.predicted and probe.harmless:
                self._note_harmless(probe.harmless, outcome)

    def verdict(self, has_findings: bool, replayed: str) -> tuple[Verdict, str]:
        """`replayed` says how many of the faulty reads were tried, unless all were."""
        count = self._clean_reads
        match = f"{'read matches' if count == 1 else 'reads match'} the reference"
        if self.found:
            ground, message = min(self.found.items())
            if _VERDICTS[ground] == Verdict.CONFIRMED:
                message += replayed
            if count and _VERDICTS[ground] != Verdict.DISAGREE:
                message += f"; {count:,} other {match}"
            return _VERDICTS[ground], message
        if has_findings:
            return Verdict.NOT_APPLICABLE, "the finding has no numeric effect"
        if not count:
            return Verdict.NOT_APPLICABLE, "the run made no read"
        return Verdict.CLEAN, f"{count:,} {match}"

    def where(self, read: Read) -> str:
        pool = "" if read.pool == self._own_pool else f" of the {read.pool} pool"
        return f"{read.request.id}'s read at step {read.step} in group {read.group}{pool}"

    def confirmed_on(self) -> str | None:
        """Say whose kernels showed the fault, if any did. A refused launch is kvsan's doing."""
        ground = min(self.found, default=None)
        if ground is None or _VERDICTS[ground] != Verdict.CONFIRMED:
            return None
        return self._kernels if ground is Ground.WRONG_ON_THE_ENGINES_KERNEL else "kvsan"

    def _contradiction(self, probe: Probe, outcome: Outcome) -> str | None:
        """Say how the outcome of a read goes against the sanitizer's word on it, if it does."""
        if outcome.right:
            if probe.predicted and not probe.harmless:
                return f"{self.where(probe.read)} is a {probe.predicted}, but its output is right"
            return None
        where = self.where(probe.read)
        if not probe.predicted:
            return f"{where} has no finding, but {outcome}"
        # A read has one finding at most, so a stale page can hide a bad codec.
        if probe.predicted == FindingKind.STALE_PAGE and not probe.miscoded:
            if outcome.masked:
                return f"{where} loads no stale bytes, but {outcome}"
            if not (finite := outcome._replace(nonfinite=0)).right:
                return f"stale bytes in {where} can only give NaN, but {finite}"
        return None

    def _note_harmless(self, why: Harmless, outcome: Outcome) -> None:
        if why is Harmless.ACROSS_A_SALT:
            self.add(Ground.ACROSS_A_SALT, str(why))
        elif why is not Harmless.STALE_BUT_FINITE:
            self.add(Ground.HARMLESS_READ, str(why))
        elif outcome.masked:  # Otherwise it is for other seeds to tell.
            message = "these kernels mask at the load, so they never load the stale bytes"
            self.add(Ground.HARMLESS_READ, message)
