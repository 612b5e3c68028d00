"""A cross-check that could not look at what was asked leaves the run unchecked."""

import pytest

import sim
from sim.replay.launcher import Launcher
from tests.support import full, mamba, ring, scenario


@pytest.mark.parametrize("group", [mamba(), ring(4)])
def test_a_run_with_no_read_to_compare(group):
    result = sim.run(scenario([group], [(2, 1)]), cross_check=True)
    assert (result.cross_check.reads, result.status, result.exit_status) == (0, "unchecked", 2)


@pytest.mark.parametrize(("v_range", "due"), [(3, ("unchecked", 2)), (9000, ("findings", 1))])
def test_a_stand_in_for_vllms_kernels_matters_unless_there_is_a_finding(v_range, due, monkeypatch):
    start = Launcher.__init__

    def standing_in(self, *given):
        start(self, *given)
        self.unsupported["vLLM's kernels take no such cache"] = None

    monkeypatch.setattr(Launcher, "__init__", standing_in)
    built = scenario([full(4, "fp8") | {"v_range": v_range}], [(3, 1)])
    result = sim.run(built, cross_check=True)
    assert (result.status, result.exit_status) == due
