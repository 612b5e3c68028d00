"""The scenarios of docs/vllm-faults show on the installed release what their comments say."""

import os
import re
from importlib.util import find_spec

import pytest

import sim
from sim.search.runner import trusted_vllm
from tests.support import ROOT

if find_spec("vllm") is None and not os.environ.get("KVSAN_REQUIRE_VLLM"):
    pytest.skip("vLLM is not installed; see docs/vllm.md", allow_module_level=True)

VERSION = trusted_vllm("vllm").version
FAULTS = ROOT / "docs/vllm-faults"


def release(version):
    return tuple(map(int, version.split(".")[:3]))


@pytest.mark.skipif(VERSION != "0.36.0", reason="they are about 0.36.0")
@pytest.mark.parametrize("path", sorted(FAULTS.glob("open/*.toml")), ids=lambda path: path.stem)
def test_an_open_fault_is_found(path):
    result = sim.run(path, engine="vllm")
    assert result.findings
    assert "refuse" not in result.findings[0].message


@pytest.mark.parametrize("path", sorted(FAULTS.glob("fixed/*.toml")), ids=lambda path: path.stem)
def test_a_fixed_fault_is_found_up_to_its_fix_and_not_after(path):
    said = r"It gives (\S+) in (\S+)(?: to (\S+))?, and is clean from (\S+)\."
    kind, first, last, fixed = re.search(said, path.read_text()).groups()
    if release(VERSION) >= release(fixed):
        assert sim.run(path, engine="vllm").status == "clean"
    elif release(first) <= release(VERSION) <= release(last or first):
        assert kind in sim.run(path, engine="vllm").kinds
    else:
        pytest.skip("the fault came later, or had another form")


@pytest.mark.parametrize("path", sorted(FAULTS.glob("history/*.toml")), ids=lambda path: path.stem)
def test_a_fault_of_the_history_is_on_one_side_and_not_on_the_other(path):
    said = re.search(r"It gives (\S+) in (\S+), and is clean in (\S+)\.", path.read_text())
    if not (wanted := {said[2]: said[1], said[3]: "clean"}.get(VERSION)):
        pytest.skip("it is about other releases")
    assert sim.run(path, engine="vllm").outcome == wanted
