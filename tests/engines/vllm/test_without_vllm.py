"""What can be said of the adapter with no vLLM, or a stand-in for a broken one."""

import os
import sys
from unittest.mock import patch

import pytest

from sim.engines.recording.compare import first_difference
from sim.engines.vllm.install import needs_self_test
from sim.engines.vllm.project import releases
from tests.support import command


@pytest.fixture(autouse=True)
def no_real_vllm(monkeypatch):
    def of_vllm():
        return [name for name in sys.modules if name.partition(".")[0] == "vllm"]

    for name in of_vllm():
        monkeypatch.delitem(sys.modules, name)
    with patch.dict(os.environ):
        yield
    for name in of_vllm():
        if sys.modules[name] is not None:
            del sys.modules[name]


@pytest.mark.parametrize("flag", ["--engine vllm", "--engine vllm-scheduler", "--diff vllm"])
def test_a_missing_vllm_exits_2(monkeypatch, flag):
    monkeypatch.setitem(sys.modules, "vllm", None)
    ran = command(f"run stale-page-reuse {flag}")
    assert (ran.status, "vLLM is not installed" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__version__ = '0.11.2'", "vLLM 0.11.2 is not supported"),
        ("import absent_dependency", "No module named 'absent_dependency'"),
        ("print('noise'); __version__ = '0.1.dev7'", "0.1.dev7's engine cannot be imported"),
    ],
)
@pytest.mark.parametrize("engine", ["vllm", "vllm-scheduler"])
def test_an_unusable_vllm_exits_2_with_the_reason(tmp_path, monkeypatch, engine, source, message):
    (tmp_path / "vllm.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    ran = command(f"run stale-page-reuse --engine {engine}")
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err
    assert engine == "vllm" or os.environ["VLLM_NO_USAGE_STATS"] == "1"


@pytest.mark.parametrize(
    ("version", "needed"),
    [
        *(
            (version, False)
            for version in (*releases.tested, "0.30.0", f"{releases.tested[-1]}+cu130")
        ),
        *((version, True) for version in ("0.36.1", "0.37.0rc1", "1.0.0", "dev", "0.1.dev7")),
    ],
)
def test_a_release_newer_than_any_tested_needs_the_self_test(version, needed):
    assert needs_self_test(version) == needed


def frame(step, tokens=1):
    return {"step": step, "scheduled": [{"id": "r0", "tokens": tokens}]}


@pytest.mark.parametrize(
    ("theirs", "step", "keys"),
    [
        ([frame(0), frame(1)], None, []),
        ([frame(0), frame(1, tokens=2)], 1, ["scheduled.r0.tokens"]),
        ([frame(0)], 1, ["step"]),
        ([frame(0), frame(1), frame(2)], 2, ["step"]),
    ],
)
def test_the_first_difference(theirs, step, keys):
    diff = first_difference([frame(0), frame(1)], theirs, "0.33.0")
    assert (diff.step, [difference.key for difference in diff.differences]) == (step, keys)
