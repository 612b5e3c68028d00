"""Judge a recording's steps as they stand."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from sim.engines.recording.gaps import without_guesses
from sim.engines.recording.playback import Playback
from sim.engines.recording.reader import Recording
from sim.errors import Refusal
from sim.result import Result
from sim.search.inspection import Inspection, Progress, Watcher
from sim.search.runner.options import Options
from sim.search.runner.shared import (
    blank_result,
    layout_for,
    pause_collector,
    refused,
    require_recordable,
)
from sim.status import Unchecked


def audit(
    recording: str | os.PathLike[str],
    *,
    settings: Mapping[str, Any] | None = None,
    cross_check: bool = False,
    device: str = "auto",
    kernels: str = "kvsan",
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Check a recording's steps as they stand, scheduling nothing. It is expected to be clean.

    `settings` overrides its scenario's keys, such as `kernel.loads`; the rest is as in `run`.
    Raises `InputError`, naming the step, if the file is cut off or at odds with itself.
    """
    options = Options(
        cross_check=cross_check,
        device=device,
        kernels=kernels,
        keep_going=keep_going,
        progress=progress,
    )
    return observed_audit(Recording(Path(recording), settings), None, options)


def observed_audit(opened: Recording, watcher: Watcher | None, options: Options) -> Result:
    """`audit`, with someone who watches."""
    require_recordable(opened.scenario)
    (scenario, unchecked), chosen = without_guesses(opened), options.target()
    result = blank_result(scenario, "recording")
    try:
        layout = layout_for(scenario, watcher)
    except Refusal as refusal:
        return refused(result, refusal, chosen)
    playback = Playback(opened, layout)
    if "max_model_len" not in opened.stated:
        # A table's width follows from it.
        layout = replace(layout, groups=tuple(replace(g, table_width=0) for g in layout.groups))
    inspection = Inspection(scenario, layout, playback, chosen, options.progress, watcher)
    with ExitStack() as cleanup:
        pause_collector(cleanup)
        complete = inspection.replay(playback.steps(lambda: inspection.faults), options.keep_going)
    if complete and opened.stopped_early:
        inspection.not_checked.append("the rest of the run: the recording was stopped early")
    if playback.copies_outside_tables:
        inspection.not_checked.append(
            f"who owns the pages of {playback.copies_outside_tables:,} copies: they go to blocks "
            "that are in no table (what is read from them later is checked)"
        )
    if playback.lacks_free_queue:
        inspection.not_checked.append("leaks and double frees: the steps have no free_queue")
    if playback.derived_acceptances:
        inspection.not_checked.append(
            f"whether {playback.derived_acceptances:,} rows roll back their rejected drafts: they "
            "have no `accepted`, so it is taken from the steps that follow"
        )
    if playback.implied_checkpoints:
        inspection.not_checked.append(
            f"whether the kernel stores {playback.implied_checkpoints:,} Mamba checkpoints: "
            "the steps list none, so they are taken from the tables"
        )
    if not (playback.has_rows or inspection.faults):
        inspection.unchecked.append(
            Unchecked("everything: no step schedules a row", "record a run that serves a request")
        )
    return inspection.conclude(result).with_unchecked(*unchecked)
