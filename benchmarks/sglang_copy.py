"""Run on a copy of SGLang in which some lines are changed, and count its CPU time. Linux only."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from sim.engines.real.checkouts import edited
from sim.engines.real.child import package_folder
from sim.engines.real.process import EngineProcess
from sim.engines.sglang.project import PROJECT, releases

RELEASE = "1.0.1"
"""The mutants and the cures are written for this one."""


@contextmanager
def changed(edits: Sequence[dict[str, str]]) -> Iterator[None]:
    """Each edit has a `file` of the package, and the `old` and the `new` text."""
    with releases.using(RELEASE):
        package, texts = package_folder(PROJECT), dict[str, bytes]()
        assert package
        for edit in edits:
            text = texts.get(edit["file"]) or (package / edit["file"]).read_bytes()
            if text.count(old := edit["old"].encode()) != 1:
                raise click.ClickException(f"{edit['old']!r} is not in {edit['file']} just once")
            texts[edit["file"]] = text.replace(old, edit["new"].encode())
        with edited(package, texts) as copy, releases.using(RELEASE, checkout=copy):
            try:
                yield
            finally:
                EngineProcess.close_shared(PROJECT)


def cpu_seconds() -> float:
    """Count the time of this process, and of the one that runs SGLang for it."""
    fields = Path(f"/proc/{EngineProcess.shared(PROJECT).pid}/stat").read_text().split()
    return time.process_time() + sum(map(int, fields[13:17])) / os.sysconf("SC_CLK_TCK")
