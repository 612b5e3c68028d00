"""Turn the runs of a plan into a verdict, with the user's trace and a cross-check if asked for."""

import os
from collections.abc import Callable
from dataclasses import replace

from sim.config.load import parse
from sim.config.write import as_document
from sim.errors import CannotCheck, InputError
from sim.result import Result
from sim.search.check.options import CheckOptions
from sim.search.check.stress import ON_A_GPU, Stress
from sim.search.check.verdict import CheckResult
from sim.search.runner import Options, observed_run
from sim.search.space import Document
from sim.status import Status

_TRACE = "the trace"


class ReplayError(InputError):
    """The user's trace could not be replayed."""


def concluded(
    verdict: CheckResult,
    done: Stress,
    base: Document,
    limits: Callable[[Document], Document],
    options: CheckOptions,
) -> CheckResult:
    """The trace runs on `base`, within the `limits` of this machine. Its finding comes first."""
    document, result, notes = done.document, done.result, []
    assert result
    running = Options(verdict.engine, progress=options.progress, **options.kernels)
    if options.trace and (options.shrinks or not result.findings):
        workload = {"trace": os.path.abspath(options.trace), "limit": options.limit}
        sizes = limits(base)
        replayed = {**base, "config": base["config"] | sizes, "workload": workload}
        traced = _replay(replayed, running)
        notes += [
            f"the trace runs with {key} = {size:,}, since more would not fit this machine"
            for key, size in sizes.items()
            if size < base["config"][key]
        ]
        done.unchecked |= dict.fromkeys(traced.unchecked)
        done.paths.update(traced.paths)
        done.runs, done.exercised[_TRACE] = done.runs + 1, None
        if traced.findings or not result.findings:
            document, result, done.workload = replayed, traced, _TRACE
        else:
            notes.append("the trace alone does not meet this fault on the whole pool")
    if "workload" not in document and options.kernels.get("cross_check"):
        result = observed_run(parse(document), None, running)
    left = ["other faults: it stopped at the first"] * bool(result.findings)
    result = replace(
        result,
        scenario=verdict.result.scenario,
        engine=verdict.result.engine,
        status=Status.FINDINGS if result.findings else Status.CLEAN,
        paths=dict(done.paths),
        not_checked=(*result.out_of_scope, *left),
        unchecked=(),
    ).with_unchecked(*done.unchecked)
    kept = {key: value for key, value in as_document(parse(document)).items() if key != "expect"}
    return replace(verdict, result=result, scenario=kept, stress=done, notes=tuple(notes))


def _replay(document: Document, options: Options) -> Result:
    try:
        result = observed_run(parse(document), None, options)
    except CannotCheck:
        raise
    except InputError as error:
        raise ReplayError(str(error)) from None
    if result.refusal:
        raise CannotCheck(f"the trace on a stand-in model: {result.refusal}", ON_A_GPU)
    return result
