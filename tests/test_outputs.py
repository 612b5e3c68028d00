"""No command writes over an input, and no failed write costs the verdict."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from sim.engines.recording.frames import Speller
from tests.support import ROOT, command

WRITERS = [
    "run {} --record",
    "run {} --html",
    "run {} --perfetto",
    "shrink {} --out",
    "shrink {} --out {}.small --export-trace",
    "prove {} --requests 1 --jobs 1 --out",
    "sweep {} --grid seed=1 --jobs 1 --out",
]


@pytest.fixture
def inputs(tmp_path):
    shutil.copy(ROOT / "scenarios/ring-overwrite.toml", tmp_path / "ring.toml")
    shutil.copy(ROOT / "docs/guides/fp8_readers.py", tmp_path / "plugin.py")
    (tmp_path / "soft").symlink_to("ring.toml")
    os.link(tmp_path / "ring.toml", tmp_path / "hard")
    return tmp_path


@pytest.mark.parametrize("target", ["ring.toml", "plugin.py", "soft", "hard"])
@pytest.mark.parametrize("writer", [*WRITERS, "sweep {} --grid seed=1 --journal"])
def test_an_input_is_never_written_over(inputs, writer, target):
    before = (inputs / target).read_bytes()
    typed = writer.replace("{}", f"{inputs}/ring.toml")
    ran = command(f"{typed} {inputs}/{target} --plugin {inputs}/plugin.py")
    assert (ran.status, "this run reads that file" in ran.err) == (2, True)
    assert (inputs / target).read_bytes() == before


def no_space(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("writer", [*WRITERS, "fuzz {} --max-failures 1 --jobs 1 --out"])
def test_the_finding_is_told_although_the_disk_is_full(inputs, monkeypatch, writer):
    monkeypatch.setattr(Path, "replace", no_space)
    typed = f"{writer.replace('{}', f'{inputs}/ring.toml')} {inputs}/out"
    ran = command(typed)
    assert (ran.status, "No space left" in ran.err) == (2, True)
    assert "ring-overwrite" in ran.out
    assert "wrote" not in ran.out.split()
    assert not list(inputs.rglob("*.part"))


def test_json_has_both_the_finding_and_the_error_of_a_recording_that_fails_midway(
    inputs, monkeypatch
):
    monkeypatch.setattr(Speller, "frames", no_space)
    ran = command(f"run ring-overwrite --record {inputs}/out.jsonl --json")
    result = json.loads(ran.out)
    assert (ran.status, result["findings"][0]["kind"]) == (2, "ring-overwrite")
    assert "No space left" in result["error"]
    assert not list(inputs.glob("*out*"))


def test_a_search_leaves_the_files_of_an_earlier_one_alone(tmp_path):
    search = f"fuzz kv-scales-ignored --max-failures 1 --jobs 1 --out {tmp_path}"
    command(search)
    (saved,) = tmp_path.iterdir()
    saved.write_text(noted := saved.read_text() + "# Reported upstream.\n")
    assert command(search).status == 1
    assert (list(tmp_path.iterdir()), saved.read_text()) == ([saved], noted)
