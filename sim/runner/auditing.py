"""Judge a recording's steps as they stand."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from sim.core.errors import Refusal
from sim.core.result import Result
from sim.core.status import Status
from sim.inspection import Inspection, Progress, Watcher
from sim.recording.playback import Playback
from sim.recording.reader import Recording
from sim.runner.options import Options
from sim.runner.shared import layout_for, pause_collector, refused, require_recordable
from sim.scenario.schema import Config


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
    scenario, chosen = opened.scenario, options.target()
    result = Result(
        scenario=scenario.name, status=Status.CLEAN, expected="clean", engine="recording"
    )
    try:
        layout = layout_for(scenario, watcher)
    except Refusal as refusal:
        return refused(result, refusal, chosen)
    playback = Playback(opened)
    if scenario.config.max_model_len == Config.max_model_len:
        # The recording may not state it, and a table's width follows from it.
        layout = replace(layout, groups=tuple(replace(g, table_width=0) for g in layout.groups))
    inspection = Inspection(scenario, layout, playback, chosen, options.progress, False, watcher)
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
    return inspection.conclude(result)
