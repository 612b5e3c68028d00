"""Run on a copy of vLLM in which some lines are changed."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import click

from sim.engines.real.checkouts import edited
from sim.engines.real.child import package_folder
from sim.engines.real.process import EngineProcess
from sim.engines.real.releases import Checkout
from sim.engines.vllm.project import PROJECT, releases

Edit = dict[str, Any]
"""It has a `file` of the package, the `old` and the `new` text, and perhaps `all`."""


def texts_after(package: Path, edits: Sequence[Edit]) -> dict[str, bytes]:
    texts: dict[str, str] = {}
    for edit in edits:
        text = texts.get(edit["file"]) or (package / edit["file"]).read_text()
        if not ((count := text.count(edit["old"])) == 1 or (count and edit.get("all"))):
            raise click.ClickException(f"{edit['old']!r} does not fit this release of vLLM")
        texts[edit["file"]] = text.replace(edit["old"], edit["new"])
    return {file: text.encode() for file, text in texts.items()}


@contextmanager
def changed(edits: Sequence[Edit]) -> Iterator[Checkout]:
    """Yield an edited copy of the vLLM that is in force."""
    package = package_folder(PROJECT)
    assert package
    with edited(package, texts_after(package, edits)) as copy:
        try:
            yield copy
        finally:
            with running_on(copy):
                EngineProcess.close_shared(PROJECT)


def running_on(copy: Checkout) -> AbstractContextManager[None]:
    return releases.using(releases.chosen(), checkout=copy)


def cpu_seconds() -> float:
    """Count the time of this process, and of the one that runs vLLM for it."""
    import psutil  # It comes with vLLM, and a review needs neither installed.

    times = psutil.Process(EngineProcess.shared(PROJECT).pid).cpu_times()
    return float(time.process_time() + times.user + times.system)
