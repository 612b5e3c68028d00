"""No verdict is given on a setting that the engine, or the search, would pass over."""

import json
import re
from importlib.util import find_spec
from random import Random

import pytest

import sim
from sim.errors import CannotCheck
from sim.faults.decisions import DECISIONS
from sim.search.choices import Choices
from sim.search.designs import require_followed
from sim.search.generate import generate
from sim.search.space import space_around
from tests.support import ROOT, command


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        ("sweep --grid design.zeroing=never,always", "design.zeroing"),
        ("sweep --grid design.preset=vllm-0.26.0,sound", "design.preset"),
        ("sweep --grid 'design=[{}, {preemption=\"only-for-gain\"}]'", "design.preemption"),
        ("sweep --grid seed=1,2 --set design.worker_table=mirror", "design.worker_table"),
        ("run --set design.faults=window-counts-drafts", "design.faults"),
        ("run --set design.load_order=never", "design.load_order"),
        ("fuzz --cases 10 --set design.zeroing=never", "design.zeroing"),
        ("prove --jobs 1 --set design.zeroing=never", "design.zeroing"),
        ("shrink --set design.zeroing=never", "design.zeroing"),
    ],
)
def test_a_key_that_vllm_decides_itself_cannot_be_set(arguments, key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = command(f"{arguments} stale-page-reuse --engine vllm --json")
    told = json.loads(ran.out)
    assert (ran.status, told["status"], list(tmp_path.iterdir())) == (2, "unchecked", [])
    assert told["unchecked"][0]["what"].startswith(f"{key}: vLLM follows its own")


def test_the_python_api_refuses_such_a_key_too():
    scenario = sim.load("stale-page-reuse", settings={"design.zeroing": "never"})
    with pytest.raises(sim.InputError, match=r"design\.zeroing: vLLM follows its own"):
        sim.run(scenario, engine="vllm")


def is_followed(key, value, engine="vllm-scheduler"):
    try:
        require_followed({key: value}, engine)
    except CannotCheck:
        return False
    return True


def test_only_hooks_that_the_built_in_scheduler_never_calls_can_be_set_on_vllm():
    source = "".join(path.read_text() for path in (ROOT / "sim/engines/builtin").glob("*.py"))
    called = set(re.findall(r"policies\.(\w+)", source)) & DECISIONS.keys()
    followed = {key for key in DECISIONS if is_followed(f"design.{key}", "any")}
    assert len(called) > 10
    assert not called & followed
    assert {"ring_sizing", "scale_calibration", "dummy_slot", "slot_mapping"} <= followed
    assert not any(is_followed(f"design.{key}", "any", "vllm") for key in DECISIONS)


@pytest.mark.skipif(find_spec("vllm") is None, reason="vLLM is not installed")
def test_lookahead_hashes_can_be_set_only_on_a_release_that_has_them():
    eagle = {"config.prefix_caching": True, "config.speculative": {"k": 1, "method": "eagle"}}
    result = sim.run(sim.load("stale-page-reuse", settings=eagle), engine="vllm-scheduler")
    has_them = not any(entry.startswith("lookahead_hashes") for entry in result.not_checked)
    assert is_followed("config.speculative.lookahead_hashes", True) == has_them
    assert is_followed("config.speculative.lookahead_hashes", False)


def test_the_fuzzer_keeps_a_whole_table_of_which_the_scenario_pins_a_part():
    settings = {"transfer": {"source": "prefill", "latency": 17}}
    space = space_around(sim.load("stale-page-reuse", settings=settings), settings)
    assert generate(Choices.seeded(Random(0)), space)["transfer"]["latency"] == 17
