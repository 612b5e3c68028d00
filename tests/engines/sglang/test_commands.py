"""Each of these starts SGLang anew, some in earlier releases. They take CPU minutes in all."""

import json
import re
import shutil

import pytest

from sim.engines.real.child import package_folder
from sim.engines.sglang.project import PROJECT
from tests.support import ROOT, command

pytestmark = pytest.mark.usefixtures("newest")
FIXED = ROOT / "docs" / "sglang-faults" / "fixed"


def test_bisect_names_the_release_with_the_fix():
    ran = command(f"bisect {FIXED}/36738-load-races-forward.toml 0.5.22 0.5.18 --engine sglang")
    assert ran.status == 0
    assert "first without it: " in ran.out
    assert "0.5.19" in ran.out.partition("first without it: ")[2].splitlines()[0]


def test_review_finds_a_new_fault_in_a_checkout(tmp_path):
    change = tmp_path / "change" / "python" / "sglang"
    shutil.copytree(package_folder(PROJECT), change, ignore=shutil.ignore_patterns("__pycache__"))
    file = change / "srt" / "mem_cache" / "common.py"
    old, new = "[(req.kv.cache_protected_len, owned_kv_len)]", "[(0, owned_kv_len)]"
    file.write_text(file.read_text().replace(old, new))
    limits = f"--seconds 60 --max-failures 1 --jobs 1 --out {tmp_path}/out"
    ran = command(f"review 1.0.1 {tmp_path}/change {limits}")
    assert ran.status == 1
    assert re.search(r"source +sglang/srt/mem_cache/common.py:\d+ in release_kv_cache", ran.out)


def test_review_tells_that_an_upgrade_mends_a_deployment(tmp_path):
    hybrid = {"architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next"}
    hybrid |= {"num_hidden_layers": 4, "full_attention_interval": 4, "num_experts": 16}
    (model := tmp_path / "config.json").write_text(json.dumps(hybrid))
    options = f"--gpu h100 --seconds 60 --jobs 1 --out {tmp_path}/out"
    ran = command(f"review 0.5.22 0.5.23 {options} -- sglang serve {model} --enable-mixed-chunk")
    assert (ran.status, "1 fixed" in ran.out) == (0, True)
