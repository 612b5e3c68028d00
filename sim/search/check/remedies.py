"""Look for one change of flag or release under which a faulty deployment starts and runs clean."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile

from sim.engines.real.process import EngineProcess
from sim.engines.vllm.planning.command_line import Given, by_flag, flag_name
from sim.engines.vllm.planning.plan import Stage
from sim.engines.vllm.project import PROJECT, releases
from sim.errors import InputError
from sim.search.check.deployment import FRONT_END, Deployment
from sim.search.check.examine import CheckOptions, examine
from sim.search.check.verdict import CheckResult, Remedy, block_size_of
from sim.search.check.workloads import ONE_TOKEN, Workload
from sim.status import Status
from sim.textfile import STDIN

MOST_OF_THE_FLAGS = 2
MOST_RUNS = 60
"""Once the changes of flags have taken so many runs, no further one is tried."""
_SPECULATIVE = "--speculative-config", "-sc", "--spec-tokens"
_DRAFTS = "num_speculative_tokens"
_RANKS = "--tensor-parallel-size", "-tp"
_SHAPE_THE_CACHE = "CacheConfig", "SchedulerConfig", "AttentionConfig", "LoRAConfig", "VllmConfig"
_FOR_A_RING = 192, 320, 448
"""A ring grows with the drafts, and some releases need its slots to divide the block."""
_WORTH_ADDING = (
    ("--no-enable-prefix-caching",),
    ("--no-async-scheduling",),
    ("--attention-backend", "TRITON_ATTN"),
    ("--kv-cache-dtype", "bfloat16"),
)


def applied(remedy: Remedy, deployment: Deployment) -> Deployment:
    if remedy.vllm_version:
        return replace(deployment, version=remedy.vllm_version, measured=None)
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
        later = releases.later_than(self._verdict.answer.version)
        if self._verdict.answer.stage == Stage.FLAGS and not self._unknown_flags():
            later = []
        verdicts: dict[str, CheckResult | None] = {}

        def is_gone(version: str) -> bool:
            with releases.using(version, self._options.progress):
                verdict = verdicts[version] = self._examine(Remedy(vllm_version=version))
                EngineProcess.close_shared(PROJECT)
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
        return self._checked(Remedy(vllm_version=later[high]), verdict) if verdict else None

    def _is_alike(self, verdict: CheckResult) -> bool:
        ours, theirs = self._verdict, verdict
        same_way = (ours.result.kinds[:1], ours.answer.stage) == (
            theirs.result.kinds[:1],
            theirs.answer.stage,
        )
        return theirs.is_faulty and same_way and not self._is_rarer(theirs)

    def _unknown_flags(self) -> list[Given]:
        known = self._verdict.answer.flags
        return [flag for flag in self._deployment.flags if flag.name and flag.name not in known]

    def _of_flags(self) -> Iterator[list[Remedy]]:
        """Yield lists of similar changes. Only the first of a list that works is worth telling."""
        answer, known = self._verdict.answer, self._verdict.answer.flags
        names = dict.fromkeys(flag.name for flag in self._deployment.flags if flag.name)
        if answer.stage == Stage.FLAGS:
            unknown = [flag.name for flag in self._unknown_flags()]
            yield [Remedy(drop=name) for name in unknown or names]
            return
        if answer.refusal:
            yield from self._for_a_refusal()
        sections = {name: known[name].section for name in names if name in known}
        for name, section in sections.items():
            is_suspect = section != FRONT_END if answer.refusal else section in _SHAPE_THE_CACHE
            if is_suspect and name not in (*_RANKS, "--model", "--revision", "--trust-remote-code"):
                yield [Remedy(drop=name)]
        if not answer.refusal:
            yield from ([Remedy(add=words)] for words in _WORTH_ADDING if words[0] not in names)

    def _for_a_refusal(self) -> Iterator[list[Remedy]]:
        answer = self._verdict.answer
        if any(model.folder.has_remote_code for model in self._verdict.models):
            yield [Remedy(add=("--trust-remote-code",))]
        if answer.weight_bytes:
            yield from self._shorter()
        if fewer := [*self._fewer_drafts()][:4]:
            yield fewer
            yield [Remedy(add=("--block-size", str(size))) for size in _FOR_A_RING]
        if (plan := answer.plan) and plan.num_blocks < plan.config["max_num_seqs"]:
            yield [Remedy(add=("--max-num-seqs", str(plan.num_blocks)))]
        given = [flag for flag in self._deployment.flags if flag.name in _RANKS]
        last = given[-1].words[-1].rpartition("=")[2] if given else "1"
        ranks = int(last) if last.isdecimal() else 1
        nearest = sorted(
            (1 << power for power in range(6)), key=lambda one: (one < ranks, abs(one - ranks))
        )
        name = given[-1].name if given else _RANKS[0]
        yield [Remedy(add=(name, str(count))) for count in nearest if count != ranks][:5]

    def _shorter(self) -> Iterator[list[Remedy]]:
        """vLLM finds the longest context that fits. It must do so at the low end of the range."""
        probe = applied(Remedy(add=("--max-model-len", "-1")), self._deployment)
        with suppress(InputError), probe.in_force():
            answer = replace(probe, measured=self._deployment.measured).plan().answer
            if (plan := answer.plan) and not answer.refusal:
                length = min(plan.config["max_model_len"], plan.capacity_range[0] * 63 // 64)
                length -= length % 1024 if length > 1024 else 0
                yield [Remedy(add=("--max-model-len", str(length)))] * (length > 1)

    def _fewer_drafts(self) -> Iterator[Remedy]:
        """Answer in the form in which the number was given, since dotted keys replace JSON."""
        for flag in (one for one in self._deployment.flags if one.name in _SPECULATIVE):
            head, _, value = "=".join(flag.words).partition("=")
            with suppress(ValueError, KeyError, TypeError):
                given = json.loads(value)
                is_alone = head.endswith("tokens")
                for count in range((given if is_alone else given[_DRAFTS]) - 1, 0, -1):
                    fewer = count if is_alone else given | {_DRAFTS: count}
                    yield Remedy(add=(head, json.dumps(fewer)))
