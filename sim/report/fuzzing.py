"""This module words the failures of `fuzz` and `shrink`, and the paths that `fuzz` has reached."""

import json
from collections.abc import Iterator

from sim.report import markdown
from sim.report.console import BLANK, Report, as_plain_text, to_paste
from sim.report.facts import IF_UNCHECKED, Fact, counted, paths, title_of, unchecked
from sim.report.junit import Case, Mark, junit_xml, unchecked_cases
from sim.report.terminal import error_title, finding_report, status_title, unchecked_report
from sim.search.export import Export
from sim.search.failures import Failure, replay_arguments
from sim.search.fuzz import Fuzzer
from sim.search.runner.registry import VLLM_SCHEDULER
from sim.search.shrink import Shrunk
from sim.status import Status

_OF_THE_WORKER = "vLLM's worker and connectors, which --engine vllm runs"


def fuzzing_report(
    fuzzer: Fuzzer, engine: str, vllm_folder: str | None, jobs: int, program: str
) -> Report:
    for failure in fuzzer.failures:
        yield from _failure_report(failure, fuzzer.space.engine, program)
    if fuzzer.status != Status.FINDINGS:
        yield status_title(fuzzer.status, _headline(fuzzer))
    yield from unchecked_report(fuzzer.unchecked)
    yield from _summary(fuzzer, engine, jobs)
    if vllm_folder:
        yield to_paste(f"{title_of(engine)} from", vllm_folder)


def fuzzing_markdown(
    fuzzer: Fuzzer, engine: str, vllm_folder: str | None, jobs: int, program: str
) -> str:
    parts = [f"### kvsan fuzz: {fuzzer.status}: {markdown.text(_headline(fuzzer))}"]
    parts.append(markdown.bullets(unchecked(fuzzer.unchecked)))
    for failure in fuzzer.failures:
        parts.append(f"#### `error[{failure.cause.symptom.kind}]` {markdown.text(failure.message)}")
        parts.append(markdown.bullets(one for one in _about(failure) if one[1]))
        if failure.saved:
            command = f"{program} {replay_arguments(failure.path, fuzzer.space.engine)}"
            parts += [markdown.fenced("sh", command), markdown.scenario_file(str(failure.path))]
        else:
            parts.append(markdown.fenced("json", json.dumps(failure.document)))
    summary = as_plain_text(
        [*_summary(fuzzer, engine, jobs), (f"{title_of(engine)} from", vllm_folder or "")]
    )
    return markdown.document(
        *parts, markdown.folded("The search", markdown.fenced("text", *summary.splitlines()))
    )


def fuzzing_junit(fuzzer: Fuzzer, program: str) -> str:
    cases = [
        Case(
            group,
            failure.path.stem,
            mark,
            f"{failure.cause.symptom.kind}: {failure.message}",
            as_plain_text(_failure_report(failure, fuzzer.space.engine, program)),
        )
        for group, mark, failures in (
            ("failures", Mark.FAILURE, fuzzer.failures),
            ("known", Mark.SKIPPED, fuzzer.known),
        )
        for failure in failures
    ]
    cases += unchecked_cases(fuzzer.unchecked)
    if fuzzer.status == Status.CLEAN:
        cases.append(Case("verdict", "no failure", details=_headline(fuzzer)))
    return junit_xml("kvsan.fuzz", fuzzer.seconds, cases)


def _headline(fuzzer: Fuzzer) -> str:
    cases, skipped = fuzzer.total.cases, fuzzer.total.skipped.total()
    if fuzzer.status == Status.UNCHECKED:
        return IF_UNCHECKED
    if fuzzer.failures:
        return f"{counted(len(fuzzer.failures), 'failure')} in {counted(cases, 'case')}"
    new = "new " if any(failure.cases for failure in fuzzer.known) else ""
    more = f", but {skipped:,} more could not start" if skipped > cases else ""
    return f"no {new}failure in {counted(cases, 'case')}{more}"


def _failure_report(failure: Failure, engine: str, program: str) -> Report:
    yield error_title(failure.cause.symptom.kind, failure.message)
    yield from _about(failure)
    yield from _replay(failure, engine, program)
    yield BLANK


def _about(failure: Failure) -> Iterator[Fact]:
    yield "source", failure.cause.symptom.place
    features = sorted(failure.cause.features)
    yield "shrunk to", ", ".join([counted(failure.requests, "request"), *features])
    yield "fixed by", failure.fixed_by if failure.remedy else ""
    yield "seen", f"in {counted(failure.cases, 'case')}, first after {failure.first_seconds:.1f} s"


def _summary(fuzzer: Fuzzer, engine: str, jobs: int) -> Report:
    total, skipped = fuzzer.total, fuzzer.total.skipped.total()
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
