"""Every mutant of the mutation benchmark still applies, and does to its witness what is stored."""

import json
import subprocess
import sys
from importlib import import_module
from unittest.mock import patch

import pytest

from sim.config.load import parse
from tests.support import ROOT, scenario, sliding

with patch.object(sys, "path", [str(ROOT / "benchmarks"), *sys.path]):
    benchmark, mutation = import_module("mutations"), import_module("mutations_mutants")
MUTANTS, WITNESSES = mutation.read_mutants(), mutation.read_witnesses()


def run_benchmark(*arguments):
    command = [sys.executable, "benchmarks/mutations.py", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)


def test_mutants_and_witnesses_pair_up():
    assert WITNESSES.keys() == {name for name, one in MUTANTS.items() if not one.equivalent}


@pytest.mark.parametrize("name", WITNESSES)
def test_a_mutant_does_to_its_witness_what_is_stored(name):
    mutant, witness = MUTANTS[name], WITNESSES[name]
    code, case = mutation.compiled(mutant), parse(witness.scenario)
    advice = f"if the engine has changed, run: python benchmarks/mutations.py --refresh {name}"
    with mutation.planted(*code):
        events, verdict = mutation.fingerprint(case), mutation.judge(case)
    assert mutation.judge(case) == mutation.CLEAN
    assert events != mutation.fingerprint(case), advice
    assert verdict == witness.verdict, advice
    assert benchmark.effect_of(verdict) in benchmark.expected_effects(mutant)


@pytest.mark.parametrize("name", [name for name, one in MUTANTS.items() if one.equivalent])
def test_an_equivalent_mutant_changes_no_case(name):
    assert benchmark.examine(mutation.compiled(MUTANTS[name]), None, 0, 100).effect == "no change"


@pytest.mark.parametrize("old", ["no such text", "self."])
def test_a_pattern_that_does_not_match_exactly_once_is_named(old):
    with pytest.raises(ValueError, match=rf"window-moves-early: '{old}' is in .* times, not once"):
        mutation.compiled(MUTANTS["window-moves-early"]._replace(old=old))


def test_generated_cases_are_clean_without_a_mutant():
    cases = [case for number in range(100) if (case := benchmark.generated(0, number))]
    assert len(cases) >= 90
    for case in cases:
        assert mutation.judge(case.scenario) == mutation.CLEAN, json.dumps(case.document)


def test_harm_is_judged_without_the_sanitizer():
    case = scenario([sliding(4, 6)], [(12, 4)])
    with (
        patch("sim.sanitizer.sanitizer.Sanitizer.__init__", side_effect=AssertionError),
        mutation.planted(*mutation.compiled(MUTANTS["slot-mapping-one-behind"])),
    ):
        assert mutation.judge(case) == ("a write has no slot", mutation.EXCEPTION)


def test_a_witness_is_shrunk_and_keeps_its_verdict():
    name = "length-one-too-long"
    code, stored = mutation.compiled(MUTANTS[name]), WITNESSES[name]
    padded = stored.scenario | {"seed": 7, "requests": 3 * stored.scenario["requests"]}
    assert benchmark.shrunk(stored._replace(scenario=padded), code) == stored


def test_a_harmful_mutant_may_not_pass_for_harmless_nor_the_other_way():
    for name, reason in (("only-first-group-freed", "It says so."), ("freed-head-first", "")):
        outcome = benchmark.examine(mutation.compiled(MUTANTS[name]), WITNESSES[name], 0, 1)
        assert not benchmark.complaint(MUTANTS[name], outcome)
        assert "expects" in benchmark.complaint(MUTANTS[name]._replace(harmless=reason), outcome)


def test_the_search_catches_harmful_mutants_and_leaves_a_harmless_one():
    expected = {
        "only-first-group-freed": ("caught", "pool-accounting"),
        "table-one-slot-short": ("caught", "wild-write"),
        "attention-reads-first": ("caught", "wrong-read"),
        "one-sequence-too-many": ("caught", "index-overflow"),
        "freed-head-first": ("harmless", None),
    }
    ran = run_benchmark("--cases=60", "--json", *expected)
    assert ran.returncode == 0, ran.stderr
    report = json.loads(ran.stdout)
    assert {name: (one["effect"], one["finding"]) for name, one in report.items()} == expected
    assert all(one["case"] for one in report.values())  # None needed its stored witness.


def test_an_unknown_mutant_is_a_usage_error():
    ran = run_benchmark("nothing")
    assert ran.returncode == 2
    assert "no mutant named 'nothing'" in ran.stderr
