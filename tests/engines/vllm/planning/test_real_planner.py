"""Against the installed vLLM's own planning code. docs/planning.md says how to run these."""

import json
import os

from tests.engines.vllm.planning.comparison import (
    ask_kvsan,
    ask_vllm,
    cases_for,
    difference,
    release_to_compare,
)
from tests.engines.vllm.planning.configs import CONFIGS, named, published, saved

VERSION = release_to_compare()
CASES = int(os.environ.get("KVSAN_PLAN_CASES", "0"))
MIXED = "--kv-cache-dtype fp8 --kv-cache-dtype-skip-layers sliding_window"
SHORT = [
    ("GptOss", "b200", f"{MIXED} --attention-backend FLASHINFER"),
    ("GptOss", "b200", "--block-size 24"),
    ("Llama", "h100", "--kv-cache-dtype fp8 --kv-cache-dtype-skip-layers 0 -tp 4"),
    ("Gemma4", "h100", ""),
    ("Llama4", "h100", "--max-model-len 8K"),
    ("DeepseekV32", "h100", "--kv-cache-dtype fp8"),
    ("Nemotron", "h100", "--enable-prefix-caching"),
    ("Qwen3Next", "h100", ""),
    ("Qwen3Next", "h100", "--no-enable-prefix-caching"),
    ("Qwen3Next", "h100", "--no-enable-chunked-prefill"),
    ("Llama", "h100", "-tp 2 -dcp 2"),
    ("Llama", "h100", "--max-model-len 1K --long-prefill-token-threshold 2000"),
    ("Llama", "h100", "--enable-expert-parallel"),
    ("Qwen4", "h100", "--spec-method mtp --spec-tokens 3"),
    ("Qwen4", "h100", "--spec-method mtp --spec-tokens 5"),
]


def test_the_plans_agree(tmp_path):
    cases = [(saved(tmp_path / name, named(name)), gpu, flags) for name, gpu, flags in SHORT]
    if CASES:
        real = {name: json.loads(path.read_text()) for name, path in published().items()}
        folders = [saved(tmp_path / name, config) for name, config in (CONFIGS | real).items()]
        cases = [case for folder in folders for case in cases_for(folder, CASES)]
    cases.sort(key=lambda case: case[1])  # a change of GPU empties vLLM's caches
    ran = list(zip(cases, ask_vllm(cases), strict=True))
    differences = [
        f"{case[0].name} on {case[1]} with {case[2]!r}: {found}"
        for case, answer in ran
        if (found := difference(ask_kvsan(case, VERSION), answer))
    ]
    refused = sum("error" in answer for _, answer in ran)
    print(f"{VERSION}: ran {len(ran)}, {refused} refused, {len(differences)} differ")
    assert differences == []
    assert refused <= len(cases) / 2
