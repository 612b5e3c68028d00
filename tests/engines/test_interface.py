"""Another package registers an engine through an entry point, as the manual shows."""

import json
from pathlib import Path

import pytest

import sim
from sim.config.load import parse
from sim.search.runner import registry
from tests.support import command

EXAMPLE = Path(__file__).parents[2] / "docs" / "tiny_engine.py"
FAULTY = """
from tiny_engine import Tiny

class Greedy(Tiny):
    def shared_blocks(self, request, last, size):
        return (request.prompt_length - 1) // size

class Raising(Tiny):
    def shared_blocks(self, request, last, size):
        raise KeyError("lost")

class Blind(Tiny):
    def events(self, *given):
        for step in super().events(*given):
            yield [one for one in step if type(one).__name__ != "Read"]

class Lazy(Tiny):
    def events(self, *given):
        for step in super().events(*given):
            yield [one for one in step if type(one).__name__ != "Read" or one.step == 0]

class Quitting(Tiny):
    def events(self, scenario, requests):
        return super().events(scenario, [next(requests)])

class Headless(Tiny):
    def events(self, *given):
        return list(super().events(*given))[1:]
"""
CONFIG = {"groups": [{"kind": "full", "block_size": 4}], "num_blocks": 9, "prefix_caching": True}


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    (tmp_path / "tiny_engine.py").write_text(EXAMPLE.read_text())
    (tmp_path / "faulty_engines.py").write_text(FAULTY)
    (info := tmp_path / "tiny-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tiny\nVersion: 1.0\n")
    places = {"tiny": "tiny_engine:Tiny", "lost": "no_such_module:Lost", "plain": "json:loads"}
    faulty = "Greedy", "Raising", "Blind", "Lazy", "Quitting", "Headless"
    places |= {one.lower(): f"faulty_engines:{one}" for one in faulty}
    lines = [f"[{registry.ENTRY_POINTS}]", *(f"{name} = {one}" for name, one in places.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)


def scenario(second=100, **config):
    requests = [{"prompt": [[first, 10]], "max_tokens": 3} for first in (100, second)]
    return parse({"config": CONFIG | config, "requests": requests})


def test_the_example_is_short_and_runs_clean():
    assert len(EXAMPLE.read_text().splitlines()) < 150
    result = sim.run(scenario(), engine="tiny", events="tiny.jsonl")
    assert (result.engine, result.status, result.stats.prefix_hit_tokens) == ("tiny", "clean", 8)
    assert sim.audit("tiny.jsonl").status == "clean"


def test_fuzzing_finds_nothing_in_the_example_and_shrinks_a_planted_fault(tmp_path):
    assert command("fuzz --engine tiny --cases 200 --jobs 1").status == 0
    found = command(f"fuzz --engine greedy --cases 50 --jobs 1 --out {tmp_path} --json")
    failure = json.loads(found.out)["failures"][0]
    assert (failure["kind"], failure["requests"]) == ("wrong-read", 2)
    assert command(f"run {failure['scenario']} --engine greedy").status == 1
    assert command(f"run {failure['scenario']} --engine tiny").status == 0


def test_a_key_that_an_engine_does_not_follow_is_named():
    with pytest.raises(sim.InputError, match=r"config\.async_scheduling, which tiny cannot"):
        sim.run(scenario(async_scheduling=True), engine="tiny")
    with pytest.raises(sim.InputError, match=r'config\.groups\.0\.kind = "mamba"'):
        sim.run(scenario(groups=[{"kind": "mamba"}]), engine="tiny")


def test_an_engine_may_refuse_or_crash_and_is_never_clean_without_a_read():
    assert sim.run(scenario(num_blocks=1), engine="tiny").status == "refused"
    (crash,) = sim.run(scenario(), engine="raising").findings
    assert crash.kind == "crash"
    assert crash.source.endswith("in shared_blocks")
    assert sim.run(scenario(), engine="blind").status == "unchecked"


@pytest.mark.parametrize(
    ("name", "gap"),
    [("lazy", "5 of the rows: they write and do not read"), ("quitting", "1 of the requests")],
)
def test_what_an_engine_leaves_out_is_unchecked(name, gap):
    result = sim.run(scenario(), engine=name)
    assert (result.status, result.unchecked[0].what.startswith(gap)) == ("unchecked", True)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("tin", "did you mean 'tiny'"),
        ("lost", "no_such_module:Lost cannot be loaded"),
        ("plain", "is no subclass"),
        ("headless", "must hold the Start alone"),
    ],
)
def test_a_broken_registration_is_bad_input(name, complaint):
    with pytest.raises(sim.InputError, match=complaint):
        sim.run(scenario(), engine=name)


@pytest.mark.parametrize(
    "options",
    [
        "--engine tiny --checkout .",
        "--engine tiny --record steps.json",
        "--engine tiny --set design.zeroing=none",
        "--engine vllm --sglang-version 1.0.1",
        "--engine sglang --vllm-version 0.36.0",
        "--sglang-version 0.4.1",
    ],
)
def test_an_option_of_another_engine_is_refused(options):
    assert command(f"run stale-page-reuse {options}").status == 2
