"""What `check` says of a trace can be done with the commands that there are."""

import io
import json
import os

import pytest

from sim.search.check import verdict
from tests.engines.vllm.planning.configs import named
from tests.support import command

TRACE = "TIMESTAMP,ContextTokens,GeneratedTokens\n{},100,10\n"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(verdict, "STRESS_WORK", 0)
    (tmp_path / "config.json").write_text(json.dumps(named("Llama")))
    return tmp_path


def test_a_key_of_the_workload_comes_with_a_way_to_set_it(model):
    (model / "t.csv").write_text(TRACE.format(1700158546680))
    ran = command(f"check {model} --trace {model}/t.csv")
    assert (ran.status, "check has no --set" in " ".join(ran.err.split())) == (2, True)


@pytest.mark.skipif(os.path.isfile("/dev/stdin"), reason="standard input is a file")
def test_a_saved_scenario_is_said_to_lack_a_piped_trace(model, monkeypatch):
    piped = io.BytesIO(TRACE.format("2023-11-16 18:15:46").encode())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
    ran = command(f"check {model} --trace - --save {model}/s.toml")
    assert "does not hold the piped trace" in " ".join(ran.err.split())
