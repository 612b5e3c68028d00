"""Print the failures that `fuzz` and `shrink` give, and which paths the fuzzer has reached."""

import json

from rich.console import Console

from sim.report.console import print_command, print_field, styled
from sim.report.terminal import print_finding, print_unchecked
from sim.report.words import counted
from sim.search.export import Export
from sim.search.failures import Failure, replay_arguments
from sim.search.fuzz import Fuzzer
from sim.search.shrink import Shrunk
from sim.status import Status

_NOT_CHECKED_ON_VLLM = "races with KV transfers, but for a free that defer_block_free should defer"


def print_fuzzing(console: Console, fuzzer: Fuzzer, engine: str, jobs: int, program: str) -> None:
    total = fuzzer.total
    for failure in fuzzer.failures:
        _print_title(console, failure)
        needs = counted(failure.requests, "request"), *sorted(failure.cause.features)
        print_field(console, "shrunk to", styled(", ".join(needs)))
        if failure.remedy:
            print_field(console, "fixed by", styled(failure.fixed_by))
        seen = f"in {counted(failure.cases, 'case')}, first after {failure.first_seconds:.1f} s"
        print_field(console, "seen", styled(seen))
        _print_replay(console, failure, fuzzer.space.engine, program)
        console.print()
    skipped = total.skipped.total()
    print_unchecked(console, fuzzer.unchecked, headline=fuzzer.status == Status.UNCHECKED)
    if fuzzer.status == Status.CLEAN:
        new = "new " if any(failure.cases for failure in fuzzer.known) else ""
        verdict = f": no {new}failure in {counted(total.cases, 'case')}"
        verdict += f", but {skipped:,} more could not start" if skipped > total.cases else ""
        console.print(styled("clean", "bold green", verdict), end="\n\n")
    speed = f"{total.cases / max(fuzzer.seconds, 1e-3):,.0f} a second on {counted(jobs, 'worker')}"
    reached = [f"{name} {count:,}" for name, count in sorted(total.paths.items()) if count]
    missed = [name for name, count in sorted(total.paths.items()) if not count]
    lines = [
        ("cases", f"{total.cases:,} in {fuzzer.seconds:.1f} s ({speed}); seed {fuzzer.seed}"),
        ("engine", engine),
        *(("known", f"{one.path}: {counted(one.cases, 'case')}") for one in fuzzer.known),
        ("skipped", f"{skipped:,} could not start: {total.why_skipped}" if skipped else ""),
        ("reached", ", ".join(reached) or "no dangerous path"),
        ("", f"in {counted(len(fuzzer.corpus), 'combination')}" if len(fuzzer.corpus) > 1 else ""),
        ("not reached", ", ".join(missed) or ("none" if reached else "")),
        ("not checked", "" if fuzzer.space.engine == "builtin" else _NOT_CHECKED_ON_VLLM),
        ("note", "interrupted; what was found is kept" if fuzzer.interrupted else ""),
    ]
    for label, value in lines:
        if value:
            print_field(console, label, styled(value))


def print_shrunk(
    console: Console,
    shrunk: Shrunk,
    failure: Failure,
    export: Export | None,
    engine: str,
    program: str,
) -> None:
    if shrunk.after:
        print_finding(console, shrunk.after.findings[0])
    else:
        _print_title(console, failure)
    before, after = (
        ", ".join(counted(count, noun.removesuffix("s")) for noun, count in size.items())
        for size in shrunk.sizes.values()
    )
    change = f"from {before} to {after}" if before else f"to {after}"
    change += f", in {counted(shrunk.runs, 'run')}"
    change += "" if shrunk.complete else "; it was stopped before the end"
    print_field(console, "shrunk", styled(change))
    if failure.remedy:
        print_field(console, "fixed by", styled(failure.fixed_by))
    _print_replay(console, failure, engine, program)
    if export:
        print_command(console, "on vLLM", export.command)
        pool = shrunk.document["config"]["num_blocks"]
        note = f"the server needs the scenario's settings, and --num-gpu-blocks-override {pool}"
        print_field(console, "note", styled(note))
        if export.lost:
            lost = f"a trace cannot hold {', '.join(export.lost)}, so it may not show the fault"
            print_field(console, "left out", styled(lost))


def _print_title(console: Console, failure: Failure) -> None:
    kind = failure.cause.symptom.kind
    title = styled(f"error[{kind}]", "bold red", f": {failure.message}", "bold")
    console.print(title, end="\n\n", soft_wrap=True)


def _print_replay(console: Console, failure: Failure, engine: str, program: str) -> None:
    """Print the command that replays a failure, or its scenario if that could not be saved."""
    if failure.saved:
        print_command(console, "replay", f"{program} {replay_arguments(failure.path, engine)}")
    else:
        print_command(console, "not saved", json.dumps(failure.document))
