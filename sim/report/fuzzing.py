"""This module words the failures of `fuzz` and `shrink`, and the paths that `fuzz` has reached."""

import json

from sim.report.console import BLANK, Report, to_paste
from sim.report.facts import IF_UNCHECKED, counted, paths
from sim.report.terminal import error_title, finding_report, status_title, unchecked_report
from sim.search.export import Export
from sim.search.failures import Failure, replay_arguments
from sim.search.fuzz import Fuzzer
from sim.search.runner.options import VLLM_SCHEDULER
from sim.search.shrink import Shrunk
from sim.status import Status

_OF_THE_WORKER = "vLLM's worker and connectors, which --engine vllm runs"


def fuzzing_report(
    fuzzer: Fuzzer, engine: str, vllm_folder: str | None, jobs: int, program: str
) -> Report:
    total, skipped = fuzzer.total, fuzzer.total.skipped.total()
    for failure in fuzzer.failures:
        yield error_title(failure.cause.symptom.kind, failure.message)
        yield "source", failure.cause.symptom.place
        features = sorted(failure.cause.features)
        yield "shrunk to", ", ".join([counted(failure.requests, "request"), *features])
        yield "fixed by", failure.fixed_by if failure.remedy else ""
        cases = counted(failure.cases, "case")
        yield "seen", f"in {cases}, first after {failure.first_seconds:.1f} s"
        yield from _replay(failure, fuzzer.space.engine, program)
        yield BLANK
    if fuzzer.status == Status.UNCHECKED:
        yield status_title(Status.UNCHECKED, IF_UNCHECKED)
    yield from unchecked_report(fuzzer.unchecked)
    if fuzzer.status == Status.CLEAN:
        new = "new " if any(failure.cases for failure in fuzzer.known) else ""
        more = f", but {skipped:,} more could not start" if skipped > total.cases else ""
        yield status_title(Status.CLEAN, f"no {new}failure in {counted(total.cases, 'case')}{more}")
    speed = f"{total.cases / max(fuzzer.seconds, 1e-3):,.0f} a second on {counted(jobs, 'worker')}"
    yield "cases", f"{total.cases:,} in {fuzzer.seconds:.1f} s ({speed}); seed {fuzzer.seed}"
    yield "engine", engine
    yield from (("known", f"{one.path}: {counted(one.cases, 'case')}") for one in fuzzer.known)
    yield "skipped", f"{skipped:,} could not start: {total.why_skipped}" if skipped else ""
    reached, *missed = paths(dict(sorted(total.paths.items())))
    yield reached
    yield "", f"in {counted(len(fuzzer.corpus), 'combination')}" if len(fuzzer.corpus) > 1 else ""
    yield from missed or [("not reached", "none" if total.paths else "")]
    for place, (part, (done, lines)) in enumerate(total.coverage.by_part().items()):
        yield "" if place else "coverage", f"{done / lines:4.0%} of {lines:,} lines in the {part}"
    yield "not checked", _OF_THE_WORKER if fuzzer.space.engine == VLLM_SCHEDULER else ""
    yield "note", "interrupted; what was found is kept" if fuzzer.interrupted else ""
    if vllm_folder:
        yield to_paste("vLLM from", vllm_folder)


def shrinking_report(
    shrunk: Shrunk, failure: Failure, export: Export | None, engine: str, program: str
) -> Report:
    if shrunk.after:
        yield from finding_report(shrunk.after.findings[0])
    else:
        yield error_title(failure.cause.symptom.kind, failure.message)
    before, after = map(_size, shrunk.sizes.values())
    change = f"from {before} to {after}" if before else f"to {after}"
    stopped = "" if shrunk.complete else "; it was stopped before the end"
    yield "shrunk", f"{change}, in {counted(shrunk.runs, 'run')}{stopped}"
    yield "fixed by", failure.fixed_by if failure.remedy else ""
    yield from _replay(failure, engine, program)
    if export:
        yield to_paste("on vLLM", export.command)
        pool = f"--num-gpu-blocks-override {shrunk.document['config']['num_blocks']}"
        yield "note", f"the server needs the scenario's settings, and {pool}"
        if lost := ", ".join(export.lost):
            yield "left out", f"a trace cannot hold {lost}, so it may not show the fault"


def _size(counts: dict[str, int]) -> str:
    return ", ".join(counted(count, noun.removesuffix("s")) for noun, count in counts.items())


def _replay(failure: Failure, engine: str, program: str) -> Report:
    """Give the command that replays a failure, or its scenario if that could not be saved."""
    if failure.saved:
        return [to_paste("replay", f"{program} {replay_arguments(failure.path, engine)}")]
    return [to_paste("not saved", json.dumps(failure.document))]
