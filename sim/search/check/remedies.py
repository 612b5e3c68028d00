"""Look for one change of flag or release under which a faulty deployment starts and runs clean."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile

from sim.engines.planning.command_line import by_flag, flag_name
from sim.engines.planning.plan import Stage
from sim.engines.real.process import EngineProcess
from sim.errors import InputError
from sim.search.check.deployment import Deployment
from sim.search.check.examine import examine
from sim.search.check.options import CheckOptions
from sim.search.check.sglang import remedies as sglang
from sim.search.check.verdict import CheckResult, Remedy, block_size_of
from sim.search.check.vllm import remedies as vllm
from sim.search.check.workloads import ONE_TOKEN, Workload
from sim.search.runner import SGLANG, VLLM
from sim.status import Status
from sim.textfile import STDIN

MOST_OF_THE_FLAGS = 2
MOST_RUNS = 60
"""Once the changes of flags have taken so many runs, no further one is tried."""
_CHANGES = {VLLM: vllm.changes, SGLANG: sglang.changes}


def applied(remedy: Remedy, deployment: Deployment) -> Deployment:
    if remedy.version:
        return replace(deployment, version=remedy.version, measured=None)
    names = {remedy.drop, *map(flag_name, remedy.add[:1])} - {None}
    is_dotted = "." in "".join(remedy.add[:1])
    kept = [flag for flag in deployment.flags if is_dotted or flag.name not in names]
    return deployment.with_flags([*kept, *by_flag(remedy.add)])


class Search:
    """Each remedy gets a verdict of its own, on the failing requests and the trace too."""

    def __init__(self, deployment: Deployment, verdict: CheckResult, options: CheckOptions) -> None:
        self._deployment, self._verdict = deployment, verdict
        self.notes: list[str] = []
        self._runs = 0
        failing = (verdict.scenario or {}).get("requests") if verdict.stress.has_failed else None
        first = (Workload(verdict.stress.workload, failing, 4),) if failing else ()
        trace = None if options.trace == STDIN else options.trace  # A pipe is read only once.
        self._options = replace(
            options, kernels={}, first=first, shrinks=False, is_remedy=True, trace=trace
        )
        self._is_possible = trace or "workload" not in (verdict.scenario or {})

    def remedies(self) -> tuple[Remedy, ...] | None:
        """Return None where no search is made. To leave a misspelt flag out would be no help."""
        answer = self._verdict.answer
        is_a_slip = answer.stage == Stage.FLAGS and self._deployment.misspelt(answer)
        if is_a_slip or not self._is_possible:
            return None
        lists = (takewhile(lambda _: self._runs < MOST_RUNS, one) for one in self._of_flags())
        firsts = (next(filter(None, map(self._checked, alike)), None) for alike in lists)
        of_flags = list(islice(filter(None, firsts), MOST_OF_THE_FLAGS))
        return *filter(None, [self._first_release()]), *of_flags

    def _examine(self, remedy: Remedy) -> CheckResult | None:
        with suppress(InputError):
            verdict = examine(applied(remedy, self._deployment), self._options)
            self._runs += verdict.stress.runs
            return verdict
        return None

    def _checked(self, remedy: Remedy, verdict: CheckResult | None = None) -> Remedy | None:
        verdict = verdict or self._examine(remedy)
        if not (verdict and verdict.plan) or verdict.result.unchecked:
            return None
        if verdict.result.status != Status.CLEAN:
            if not self._is_rarer(verdict):
                return None
            remedy = replace(remedy, leaves=verdict.result.outcome)
        size = block_size_of(verdict.plan)
        is_enlarged = remedy.add[:1] == ("--block-size",) and str(size) != remedy.add[1]
        return replace(remedy, block_size=size) if is_enlarged else remedy

    def _is_rarer(self, verdict: CheckResult) -> bool:
        return verdict.stress.workload == ONE_TOKEN != self._verdict.stress.workload

    def _first_release(self) -> Remedy | None:
        """Each release costs a download, so try the next, then the newest, and then bisect."""
        project, releases = self._deployment.project, self._deployment.project.releases
        later = releases.later_than(self._verdict.answer.version)
        if self._verdict.answer.stage == Stage.FLAGS and not self._deployment.unknown_flags(
            self._verdict.answer
        ):
            later = []
        verdicts: dict[str, CheckResult | None] = {}

        def is_gone(version: str) -> bool:
            with releases.using(version, self._options.progress):
                verdict = verdicts[version] = self._examine(self._release(version))
                EngineProcess.close_shared(project)
            return verdict is not None and not self._is_alike(verdict)

        low, high = 0, len(later) - 1
        try:
            if not later or is_gone(later[0]):
                high = 0
            elif high == 0 or not is_gone(later[-1]):
                return None
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if is_gone(later[middle]) else (middle, high)
        except InputError as error:
            self.notes.append(f"later releases were not tried: {error}")
            return None
        verdict = verdicts[later[high]] if later else None
        return self._checked(self._release(later[high]), verdict) if verdict else None

    def _is_alike(self, verdict: CheckResult) -> bool:
        ours, theirs = self._verdict, verdict
        same_way = (ours.result.kinds[:1], ours.answer.stage) == (
            theirs.result.kinds[:1],
            theirs.answer.stage,
        )
        return theirs.is_faulty and same_way and not self._is_rarer(theirs)

    def _release(self, version: str) -> Remedy:
        is_sglang = self._deployment.engine == SGLANG
        return Remedy(sglang_version=version) if is_sglang else Remedy(vllm_version=version)

    def _of_flags(self) -> Iterator[list[Remedy]]:
        """Yield lists of similar changes. Only the first of a list that works is worth telling."""
        deployment, answer = self._deployment, self._verdict.answer
        if answer.stage == Stage.FLAGS:
            suspects = deployment.unknown_flags(answer) or deployment.flags
            names = dict.fromkeys(flag.name for flag in suspects if flag.name)
            yield [Remedy(drop=name) for name in names if deployment.may_lose(name, answer)]
        else:
            yield from _CHANGES[deployment.engine](deployment, self._verdict)
