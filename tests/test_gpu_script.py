"""`scripts/gpu` notices what a machine lacks, takes it from fetched wheels, and loses no output."""

import os
import signal
import subprocess
import sys
import time
import tomllib
from zipfile import ZipFile

import pytest

from scripts.gpu_packages import Packages
from scripts.gpu_wheels import requirements
from tests.support import ROOT

SCRIPT = ROOT / "scripts/gpu"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def add_wheel(folder, name, version, *needs, tag="py3-none-any"):
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {one}" for one in needs)]
    with ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines))


@pytest.fixture
def packages(tmp_path, monkeypatch):
    (tmp_path / "unpacked").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "unpacked")
    return Packages(tmp_path, tmp_path / "unpacked")


@pytest.mark.parametrize("stage", ["replay", "tests", "model"])
def test_every_stage_requires_all_that_kvsan_does(stage):
    needed = {*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["kernels"]}
    assert needed <= set(requirements(stage))


def test_every_missing_or_old_package_is_named(packages, tmp_path):
    add_wheel(tmp_path, "absent", "0.9")
    add_wheel(tmp_path, "absent", "2", tag="cp27-cp27m-win32")
    wanted = ["absent>=1", "pytest>=999", "click>=1", "elsewhere; sys_platform == 'none'"]
    assert packages.unmet(wanted) == [
        "absent is missing: kvsan needs absent>=1",
        f"pytest {pytest.__version__} does not fit: kvsan needs pytest>=999",
    ]


def test_only_the_wheels_that_are_needed_are_unpacked(packages, tmp_path):
    add_wheel(tmp_path, "absent", "1", "inner>=2", "click", "optional; extra == 'all'")
    for name in ("inner", "click", "simpy"):
        add_wheel(tmp_path, name, "999")
    assert packages.unmet(["absent", "simpy>=998"]) == []
    assert packages.unpacked == {"absent": "1", "inner": "999", "simpy": "999"}


def test_what_a_wheel_needs_and_a_damaged_wheel_are_named(packages, tmp_path):
    add_wheel(tmp_path, "absent", "1", "inner")
    (tmp_path / "inner-1-py3-none-any.whl").write_text("cut off")
    damaged, missing = packages.unmet(["absent"])
    assert damaged.endswith("inner-1-py3-none-any.whl is damaged")
    assert missing == "inner is missing: absent needs inner"


def on_python(tmp_path, lines):
    """Return the environment of a machine whose Python is this shell script."""
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\n{lines}\n")
    python.chmod(0o755)
    return {**os.environ, "PYTHON": str(python), "KVSAN_WHEELS": str(tmp_path)}


def with_stages(tmp_path, ready, replay):
    return on_python(
        tmp_path,
        f"""case "$*" in
        *gpu_preflight*) cd "$3" && touch {ready} ;;
        "-m sim run"*) {replay} ;;
        *kernels.py*) echo table ;;
        esac""",
    )


def gpu(tmp_path, env, *arguments):
    command = [SCRIPT, *arguments, tmp_path / "out"]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_a_bare_python_is_told_all_that_it_lacks(tmp_path):
    (tmp_path / "packaging").symlink_to(sys.modules["packaging"].__path__[0])
    env = on_python(tmp_path, f'exec "{sys.executable}" -S "$@"') | {"PYTHONPATH": str(tmp_path)}
    ran = gpu(tmp_path, env, "--rehearse")
    assert ran.returncode == 2
    for words in (*PROJECT["dependencies"], "torch", "pytest-xdist", "scripts/gpu --fetch"):
        assert words.replace("_", "-") in ran.stdout


@pytest.mark.parametrize(
    ("ready", "replay", "status"),
    [
        ("replay.ready kernels.ready", "true", 0),
        ("replay.ready kernels.ready", "false", 1),
        ("replay.ready", "true", 2),
    ],
)
def test_the_exit_status_covers_each_stage_that_was_asked_for(tmp_path, ready, replay, status):
    ran = gpu(tmp_path, with_stages(tmp_path, ready, replay), "--only", "replay,kernels")
    assert ran.returncode == status
    assert (tmp_path / "out/kernels.txt").exists() == ("kernels" in ready)


def test_a_misspelt_stage_is_refused(tmp_path):
    ran = gpu(tmp_path, None, "--only", "test")
    assert (ran.returncode, "no such stage" in ran.stderr) == (2, True)


def test_a_run_that_is_stopped_keeps_its_output_and_ends_its_stages(tmp_path):
    env = with_stages(tmp_path, "replay.ready", "echo so far; exec sleep 60")
    output = tmp_path / "out/replay.txt"
    command = [SCRIPT, "--only", "replay", tmp_path / "out"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as script:
        while script.poll() is None and not (output.exists() and output.read_text()):
            time.sleep(0.01)
        script.send_signal(signal.SIGTERM)
        printed, _ = script.communicate(timeout=20)
    assert (script.returncode, output.read_text()) == (130, "so far\n")
    assert "replay: exit" not in printed
    assert (tmp_path / "out/summary.txt").read_text() == printed
