"""A run that is written as events, and audited from that file, gives what the live run gave."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings

import sim
from sim.config.bundled import bundled_scenarios
from sim.config.load import parse
from sim.faults.decisions import DECISIONS
from sim.search.generate import random_case
from tests.cases import decoding_scenario, random_scenario, randoms
from tests.support import command, start_engine

_OF_THE_SCENARIO = {"requests_cut_short": 0, "calibrations": 0, "requests_total": 0}


def round_trip(case, keep_going, name="run.jsonl"):
    with TemporaryDirectory() as folder:
        path = Path(folder, name)
        live = sim.run(case, events=path, keep_going=keep_going)
        if live.status == "refused":
            return live
        audited = sim.audit(path, keep_going=keep_going)
    assert audited.findings == live.findings
    assert replace(audited.stats, **_OF_THE_SCENARIO) == replace(live.stats, **_OF_THE_SCENARIO)
    assert audited.paths.items() <= live.paths.items()
    return live


def under_any_design(rng):
    """One of the fuzzer's cases, with transfers and identities, under a few faults."""
    while True:
        case = parse(random_case(rng))
        design = case.design
        for decision in rng.sample(list(DECISIONS.values()), 5):
            design = decision.with_policy(design, rng.choice(list(decision.policies)))
        with suppress(sim.InputError, sim.Refusal):  # The built-in engine cannot run every layout.
            start_engine(case := replace(case, design=design))
            return case


@pytest.mark.parametrize("name", bundled_scenarios())
@pytest.mark.parametrize("fixed", [False, True])
def test_a_bundled_scenario(name, fixed):
    round_trip(sim.load(name, fixed=fixed), keep_going=True, name="run.jsonl.gz")


@settings(max_examples=150)
@given(randoms)
def test_a_random_scenario(rng):
    make = rng.choice([random_scenario, decoding_scenario, under_any_design, under_any_design])
    round_trip(make(rng), keep_going=rng.random() < 0.5)


def test_those_scenarios_have_findings_of_many_kinds():
    results = [sim.run(under_any_design(Random(seed))) for seed in range(150)]
    assert len({finding.kind for result in results for finding in result.findings}) >= 5


def test_the_commands_write_and_judge_the_file(tmp_path):
    path = tmp_path / "run.jsonl"
    assert command(f"run stale-page-reuse --events {path}").status == 0
    audited = command(f"audit {path}")
    assert audited.status == 1
    assert audited.out.startswith("error[stale-page]: r0 loads bf16 leftovers as fp8 in block 2")
    assert command(f"run stale-page-reuse --fixed --events {path}").status == 0
    assert command(f"audit {path}").status == 0
    assert command(f"audit {path} --set kernel.loads=exact").status == 2
