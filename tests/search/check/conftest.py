import json

import pytest

from sim.search.check import verdict
from tests.engines.vllm.planning.configs import named
from tests.support import command


@pytest.fixture
def check(tmp_path, monkeypatch):
    """The model is a path, a config, or the start of an architecture's name."""
    monkeypatch.setattr(verdict, "STRESS_WORK", 0)  # The fixed workloads alone.

    def run(model, flags="", options=""):
        if isinstance(model, str | dict):
            config = named(model) if isinstance(model, str) else model
            (tmp_path / "config.json").write_text(json.dumps(config))
            model = tmp_path
        ran = command(f"check {model} --json {options} -- {flags}")
        return ran.status, json.loads(ran.out)

    return run
