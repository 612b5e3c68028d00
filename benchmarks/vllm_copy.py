"""Run on a copy of vLLM in which some lines are changed."""

import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import psutil

from sim.engines.real.process import EngineProcess
from sim.engines.vllm.project import PROJECT
from sim.search.runner import VLLM, trusted_vllm

Change = dict[str, Any]
"""It has a `name`, a `file` of the package, and the `old` and the `new` text."""


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


@contextmanager
def linked_copy() -> Iterator[Path]:
    """Yield a folder with a `vllm` whose every file is a link to the installed release's."""
    with TemporaryDirectory() as folder:
        shutil.copytree(trusted_vllm(VLLM).folder, Path(folder, "vllm"), copy_function=os.symlink)
        yield Path(folder)


@contextmanager
def changed(copy: Path, changes: Sequence[Change]) -> Iterator[None]:
    paths = [copy / "vllm" / change["file"] for change in changes]
    originals = {path: path.readlink() for path in paths}
    for path, change in zip(paths, changes, strict=True):
        if (text := path.read_text()).count(change["old"]) != 1:
            raise click.ClickException(f"{change['name']} does not fit this release of vLLM")
        path.unlink()
        path.write_text(text.replace(change["old"], change["new"]))
    try:
        yield
    finally:
        with importing_from(copy):
            EngineProcess.close_shared(PROJECT)
        for path, original in originals.items():
            path.unlink()
            path.symlink_to(original)


def cpu_seconds() -> float:
    """Count the time of this process, and of the one that runs vLLM for it."""
    times = psutil.Process(EngineProcess.shared(PROJECT).pid).cpu_times()
    return float(time.process_time() + times.user + times.system)
