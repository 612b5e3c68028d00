"""Judge a recording's steps, or a file of events, as they stand."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sim.engines.layout import resolve
from sim.engines.worker import Server
from sim.errors import InputError, Refusal
from sim.result import Result
from sim.search.runner.inspection import Inspection, Progress, Watcher
from sim.search.runner.options import Options
from sim.search.runner.shared import blank_result, collector_paused, refused, require_recordable
from sim.search.runner.summary import of_own_worker, summarize
from sim.status import Unchecked

if TYPE_CHECKING:
    from sim.engines.recording.playback import Playback

Settings = Mapping[str, Any] | None
_STOPPED_EARLY = "the rest of the run: the recording was stopped early"


def audit(
    recording: str | os.PathLike[str],
    *,
    settings: Settings = None,
    cross_check: bool = False,
    device: str = "auto",
    kernels: str = "kvsan",
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Check a recording, or a file of events, without scheduling. It is expected to be clean.

    `settings` overrides a recording's keys, such as `kernel.loads`. The rest is as in `run`.
    It raises `InputError`, naming the place, if the file is cut off or at odds with itself.
    """
    options = Options(
        cross_check=cross_check,
        device=device,
        kernels=kernels,
        keep_going=keep_going,
        progress=progress,
    )
    return observed_audit(Path(recording), settings, None, options)


def observed_audit(
    path: Path, settings: Settings, watcher: Watcher | None, options: Options
) -> Result:
    """Do what `audit` does, with someone who watches."""
    from sim.trace.reader import is_event_file  # A plain run starts sooner without the readers.

    if not is_event_file(path):
        return _audit_recording(path, settings, watcher, options)
    if settings:
        raise InputError(f"{path}: a file of events has no scenario, so --set cannot change it")
    return _audit_events(path, watcher, options)


def _audit_events(path: Path, watcher: Watcher | None, options: Options) -> Result:
    from sim.trace.reader import EventFile

    file, chosen = EventFile(path), options.target()
    inspection = Inspection(
        file.start, file, target=chosen, progress=options.progress, watcher=watcher
    )
    with collector_paused():
        complete = inspection.replay(file.steps(), options.keep_going)
    unseen = [_STOPPED_EARLY] * (complete and file.stopped_early)
    unseen += ["leaks: the file has no free_queue line"] * ("free_queue" not in file.names)
    result = replace(blank_result(path.name.partition(".")[0], "events"), not_checked=tuple(unseen))
    result = inspection.conclude(result)
    if result.findings:
        return result
    advice = "write a read line for each row that attends or loads a state"
    unchecked = [Unchecked(part, advice) for part in file.unread.parts(file.start.pools)]
    for pool, block in inspection.sanitizer.perhaps_leaked():
        what = f"whether block {block} of the {pool} pool has leaked: a transfer may still hold it"
        advice = "end the file with a drained free_queue line, from when no transfer is left"
        unchecked.append(Unchecked(what, advice))
    return result.with_unchecked(*unchecked)


def _audit_recording(
    path: Path, settings: Settings, watcher: Watcher | None, options: Options
) -> Result:
    from sim.engines.recording.gaps import without_guesses
    from sim.engines.recording.playback import Playback
    from sim.engines.recording.reader import Recording

    opened = Recording(path, settings)
    require_recordable(opened.scenario)
    (scenario, unchecked), chosen = without_guesses(opened), options.target()
    result = blank_result(scenario.name, "recording")
    try:
        layout = resolve(scenario)
    except Refusal as refusal:
        return refused(result, refusal, chosen)
    playback = Playback(opened, layout)
    if "max_model_len" not in opened.stated:  # A table's width follows from it.
        layout = replace(layout, groups=tuple(replace(g, table_width=0) for g in layout.groups))
    server, progress = Server(scenario, layout), options.progress
    inspection = Inspection(
        server.start,
        playback,
        target=chosen,
        seed=scenario.seed,
        progress=progress,
        watcher=watcher,
    )
    with collector_paused():
        steps = playback.steps(lambda: inspection.sanitizer.faults)
        complete = inspection.replay(server.events(steps), options.keep_going)
    unseen = [*[_STOPPED_EARLY] * (complete and opened.stopped_early), *_taken_on_trust(playback)]
    if not (playback.has_rows or inspection.sanitizer.faults):
        advice = "record a run that serves a request"
        unchecked.insert(0, Unchecked("everything: no step schedules a row", advice))
    result = inspection.conclude(replace(result, not_checked=tuple(unseen)))
    result, paths = of_own_worker(result, scenario, server)
    return summarize(result, scenario, inspection, paths, *unchecked)


def _taken_on_trust(playback: "Playback") -> Iterator[str]:
    if playback.copies_outside_tables:
        yield (
            f"who owns the pages of {playback.copies_outside_tables:,} copies: they go to blocks "
            "that are in no table (what is read from them later is checked)"
        )
    if playback.lacks_free_queue:
        yield "leaks and double frees in the steps that have no free_queue"
    if playback.derived_acceptances:
        yield (
            f"whether {playback.derived_acceptances:,} rows roll back their rejected drafts: they "
            "have no `accepted`, so it is taken from the steps that follow"
        )
    if playback.implied_checkpoints:
        yield (
            f"whether the kernel stores {playback.implied_checkpoints:,} Mamba checkpoints: "
            "the steps list none, so they are taken from the tables"
        )
