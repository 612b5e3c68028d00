"""An endless loop in an engine's own code ends its run, and slow work elsewhere does not."""

import time
from types import SimpleNamespace

import pytest

from sim.engines.real import serving

SPIN = """
def steps(seconds):
    yield []
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass
    yield []
"""


@pytest.mark.parametrize(("file", "hangs"), [("/engine/loop.py", True), ("/other/loop.py", False)])
def test_only_the_engines_own_time_counts(file, hangs, monkeypatch):
    monkeypatch.setattr(serving, "LONGEST_STEP_SECONDS", 0.05)
    exec(compile(SPIN, file, "exec"), names := {"time": time})
    server = SimpleNamespace(_importer=SimpleNamespace(folder="/engine"))
    steps = serving._Server._timed(server, names["steps"](30 if hangs else 0.4))
    if hangs:
        with pytest.raises(serving.Hang):
            list(steps)
    else:
        assert list(steps) == [[], []]
