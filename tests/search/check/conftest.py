import json
import os
from importlib.util import find_spec

import pytest

from sim import cache
from sim.engines.real.releases import numbers_of
from sim.engines.vllm.project import releases
from sim.search.check import workloads
from tests.engines.planning.configs import named, saved
from tests.support import command

SMALL = "--max-model-len 4096 --max-num-seqs 8 --max-num-batched-tokens 2048"


@pytest.fixture
def release():
    if find_spec("vllm") is None and not os.environ.get("KVSAN_REQUIRE_VLLM"):
        pytest.skip("vLLM is not installed; see docs/vllm.md")
    return numbers_of(releases.installed())[:2]


@pytest.fixture
def typed(release, tmp_path, tmp_path_factory, monkeypatch):
    """Return a function that types a check of a small deployment on the installed release."""
    monkeypatch.setattr(workloads, "DRAWN", 0)
    monkeypatch.setattr(releases, "later_than", lambda version: [])
    monkeypatch.setattr(cache, "cache_folder", lambda name: tmp_path_factory.getbasetemp() / name)

    def run(model, flags="", options="--no-remedies", **side_files):
        folder = saved(tmp_path, named(model) if isinstance(model, str) else model, **side_files)
        gpu = "" if "--gpu" in options else "--gpu h100"
        return command(f"check {folder} {gpu} {options} -- {SMALL} {flags}")

    return run


@pytest.fixture
def check(typed):
    """As `typed`, but the function returns the exit status and the JSON."""

    def run(model, flags="", options="--no-remedies", **side_files):
        ran = typed(model, flags, f"--json {options}", **side_files)
        return ran.status, json.loads(ran.out)

    return run
