"""A reader of the manual, who types one page's commands in a folder that looks like a clone."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from glob import glob
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import pytest

from sim.cli import main
from sim.faults import plugins
from sim.faults.decisions import DECISIONS
from tests.manual.pages import commands_in, matches
from tests.manual.rules import job, smaller
from tests.support import ROOT

DEFAULT_VLLM = "0.33.0"

_TRACE = "TIMESTAMP,ContextTokens,GeneratedTokens\n" + "".join(
    f"2024-01-01 00:00:0{second}.0,{30 + 20 * second},12\n" for second in range(4)
)
OWN_FILES = {"production.csv": _TRACE}
"""Stand-ins for the files that the manual expects a reader to bring."""


def wanted(page, chosen, vllm=None):
    """Yield one job's commands. One for vLLM is for the version that it names."""
    for command in page.commands:
        named = re.search(r"--vllm-version (\S+)", command.typed)
        if job(command.typed) == chosen and vllm in (None, named[1] if named else DEFAULT_VLLM):
            yield command


def follow(page, commands, folder):
    """Write the page's files and run `commands`, in the page's order."""
    commands = list(commands)
    _furnish(folder)
    for block in page.blocks:
        if block.file:
            (folder / block.file).write_text(block.text)
        for command in commands_in(block):
            if command in commands:
                _check(page, command, folder)


def _check(page, command, folder):
    typed = smaller(command.typed, is_shown=command.shown is not None)
    status, printed = _run(typed, folder)
    place = f"{page.name}:{command.line}: {typed}"
    assert status == command.status, f"{place}\nexits {status}, and prints:\n{printed}"
    if command.shown is not None:
        assert matches(command.shown, printed), f"{place}\nprints something else:\n{printed}"
    elif "--json" in typed.split() and typed.startswith("kvsan"):
        assert json.loads(printed)["version"] == 1


def _furnish(folder):
    shutil.copytree(ROOT / "docs", folder / "docs")
    for name in ("benchmarks", "scripts", "tests", "pyproject.toml", "README.md"):
        (folder / name).symlink_to(ROOT / name)
    venv.create(folder / ".venv", symlinks=True)  # scripts/demo would have left one.
    for name, text in OWN_FILES.items():
        (folder / name).write_text(text)


def _run(typed, folder):
    """A plain kvsan command runs in this process, which spares it the imports."""
    plain = re.fullmatch(r"(kvsan|python -m sim) ([^|<>&;$]*)", typed)
    if not plain:
        return run_in_a_shell(typed, folder)
    printed = StringIO()
    with (
        _forgetting_plugins(),
        chdir(folder),
        patch.object(sys, "argv", [plain[1]]),
        redirect_stdout(printed),
        redirect_stderr(printed),
        pytest.raises(SystemExit) as stop,
    ):
        main([name for word in shlex.split(plain[2]) for name in sorted(glob(word)) or [word]])
    return stop.value.code, printed.getvalue()


@contextmanager
def _forgetting_plugins():
    with ExitStack() as stack:
        stack.enter_context(patch.object(plugins, "_loaded", []))
        for decision in DECISIONS.values():
            stack.enter_context(patch.dict(decision.policies))
        yield


def run_in_a_shell(typed, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ran = subprocess.run(
        ["bash", "-o", "pipefail", "-c", typed],
        cwd=folder,
        env={**os.environ, "PATH": path, "HF_HUB_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return ran.returncode, ran.stdout
