"""The mutation benchmark's slips still apply, and its verdicts are measured."""

import json
import os
import runpy
import subprocess
import sys

import pytest

import sim
from tests.support import ROOT, scenario, sliding

_module = runpy.run_path(str(ROOT / "benchmarks/mutations_slips.py"))
SLIPS = {slip.name: slip for slip in _module["read_slips"]()}
compiled, planted = _module["compiled"], _module["planted"]


def test_every_slip_applies_once_and_changes_the_code():
    assert len(SLIPS) == len(_module["read_slips"]()) >= 45
    for slip in SLIPS.values():
        function, code = compiled(slip)
        assert code != function.__code__, slip.name
        assert code.co_qualname == function.__qualname__


@pytest.mark.parametrize("old", ["no such text", "self."])
def test_a_slip_that_does_not_match_exactly_once_is_refused(old):
    with pytest.raises(ValueError, match="times, not once"):
        compiled(SLIPS["window-moves-early"]._replace(old=old))


def test_a_slip_acts_only_while_it_is_planted():
    case = scenario([sliding(4, 6)], [(12, 4)])
    with planted(SLIPS["window-moves-early"]):
        assert sim.run(case).findings[0].kind == "wrong-read"
    assert sim.run(case).findings == ()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="each slip gets a forked process")
def test_harmful_slips_are_caught_and_a_harmless_one_is_not():
    expected = {
        "only-first-group-freed": ("harmful", "pool-accounting", None),
        "table-one-slot-short": ("harmful", "wild-write", None),
        "attention-reads-first": ("harmful", "wrong-read", None),
        "one-sequence-too-many": ("harmful", "index-overflow", None),
        "preemption-keeps-computed": ("harmful", None, "crash"),
        "forgets-one-block-late": ("harmful", None, None),  # Too rare for so small a budget.
        "freed-head-first": ("harmless", None, None),
    }
    command = [sys.executable, "benchmarks/mutations.py", "--cases=250", "--json", *expected]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    report = json.loads(ran.stdout)
    assert {
        one["slip"]["name"]: (
            one["effect"],
            *(catch and catch["kind"] for catch in (one["finding"], one["breakdown"])),
        )
        for one in report["slips"]
    } == expected
    assert report["rates"]["harmful"] == {"slips": 6, "findings": 4, "findings_or_breakdowns": 5}
    assert report["rates"]["any change"]["slips"] == 7
