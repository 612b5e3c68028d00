"""Put the same cases to kvsan's planner and to the installed vLLM's."""

import json
import os
import shlex
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from random import Random

import pytest
from sim.engines.vllm.planning.versions import known_release

from sim.config.backends import BACKENDS, CUDA
from sim.engines.vllm.planning.plan import parse_flags, plan, read_model
from sim.errors import Refusal
from tests.support import ROOT

STORED_AS = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
# Each line is one choice, which a random case makes with the given chance.
CHOICES = [
    (0.55, "--kv-cache-dtype", "fp8 fp8 fp8 fp8_e4m3 fp8_e5m2 nvfp4 bfloat16 fp8_ds_mla"),
    (0.25, "--kv-cache-dtype-skip-layers", "sliding_window sliding_window 0 3"),
    (0.2, "--block-size", "8 16 32 48 64 128 256"),
    (0.2, "--attention-backend", "FLASH_ATTN FLASHINFER TRITON_ATTN FLEX_ATTENTION"),
    (0.25, "--tensor-parallel-size", "2 4 8"),
    (0.08, "--dtype", "float16 float32"),
    (0.2, "--max-model-len", "4096 5k 8K auto"),
    (0.15, "--max-num-batched-tokens", "512 4096"),
    (0.1, "--max-num-seqs", "1 64"),
    (0.1, "--num-gpu-blocks-override", "300 5000"),
    (0.2, "--mamba-ssm-cache-dtype", "float32 bfloat16 float16"),
    (0.1, "--mamba-cache-dtype", "float32"),
    (0.1, "--mamba-cache-mode", "align none"),
    (0.04, "--mamba-block-size", "256"),
    (0.3, "", "--enable-prefix-caching --no-enable-prefix-caching"),
    (0.12, "", "--async-scheduling --no-async-scheduling --no-enable-chunked-prefill"),
    (0.12, "", "--disable-hybrid-kv-cache-manager --language-model-only"),
    (0.06, "--gdn-prefill-backend", "triton flashinfer"),
    (0.06, "--attention-config.indexer_kv_dtype", "fp8 bf16"),
    (0.05, "--performance-mode", "throughput"),
    (0.05, "--long-prefill-token-threshold", "256 2048"),
    (0.02, "", "--calculate-kv-scales"),
]


def release_to_compare():
    """Skip the calling module unless Python would import a release that the planner knows."""
    if find_spec("vllm") is None and not os.environ.get("KVSAN_REQUIRE_VLLM"):
        pytest.skip("vLLM is not installed; see docs/vllm.md", allow_module_level=True)
    if not (release := known_release(version("vllm"))):
        pytest.skip(f"the planner does not know vLLM {version('vllm')}", allow_module_level=True)
    return release


def random_flags(random: Random, model) -> str:
    words = []
    for chance, flag, values in CHOICES:
        if flag == "--attention-backend" and model.attention[0].mla:
            values = " ".join(each.vllm_name for each in BACKENDS.values() if _cuda_mla(each))
        if random.random() < chance:
            words += [flag, random.choice(values.split())]
    if random.random() < 0.3:
        method = random.choice(["ngram", *["mtp"] * 2 * bool(model.mtp_layers)])
        words += ["--spec-method", method, "--spec-tokens", str(random.randint(1, 5))]
    return " ".join(words)


def cases_for(folder, count):
    """The defaults on an H100, then seeded flags and GPUs."""
    model, random = read_model(folder), Random(folder.name)
    drawn = [(random.choice(CUDA), random_flags(random, model)) for _ in range(count - 1)]
    return [(folder, gpu, flags) for gpu, flags in [("h100", ""), *drawn]]


def _cuda_mla(backend):
    return backend.mla and not backend.name.startswith(("rocm", "ascend", "tokenspeed"))


def ask_vllm(cases):
    """A case is (folder, gpu, flags). Both planners get the same memory."""
    lines = [
        json.dumps({"model": str(folder), "gpu": gpu, "flags": _argv(flags)}) + "\n"
        for folder, gpu, flags in cases
    ]
    command = [sys.executable, "-m", "tests.engines.vllm.planning.vllm_planner"]
    ran = subprocess.run(command, input="".join(lines), cwd=ROOT, capture_output=True, text=True)
    answers = [json.loads(line) for line in ran.stdout.splitlines()]
    assert len(answers) == len(cases), ran.stderr[-2000:]
    return answers


def _argv(flags):
    return ["--kv-cache-memory-bytes", "3T", *shlex.split(flags)]


def ask_kvsan(case, version):
    """In the form of vLLM's answer."""
    folder, gpu, flags = case
    try:
        made = plan(read_model(folder), parse_flags(_argv(flags)), gpu, version)
    except Refusal as refusal:
        return {"error": str(refusal)}
    if refusal := made.refusal or _ring_refusal(made):
        return {"error": refusal}
    return {
        "groups": [_group(group) for group in made.groups],
        "num_blocks": made.num_blocks,
        "token_capacity": made.token_capacity,
        "config": made.config,
    }


def _ring_refusal(made):
    """The rule that planning leaves to the design."""
    drafts = made.config.get("speculative", {"k": 0})["k"]
    for ring in (group for group in made.groups if group.kind == "ring"):
        slots = -(-(ring.compress_ratio + drafts) // ring.compress_ratio) * ring.compress_ratio
        if made.groups[-1].block_size % slots:
            return f"must divide the attention block size {made.groups[-1].block_size}"
    return None


def _group(group):
    return {
        "kind": group.kind,
        "layers": group.layers,
        "block_size": group.block_size,
        "kernel_block_size": group.kernel_block_size,
        "page_bytes": group.page_bytes,
        "backend": group.backend and BACKENDS[group.backend].vllm_name,
        "dtypes": sorted({STORED_AS.get(name, "uint8") for name in group.layer_dtypes}),
    }


def difference(ours, theirs):
    """None where they agree. A crash or a failed import is no refusal, and so never agrees."""
    if "error" in theirs:
        agreed = "error" in ours and theirs["refusal"]
        return None if agreed else f"vLLM alone fails: {theirs['error']}"
    if "error" in ours:
        return f"kvsan alone refuses: {ours['error']}"
    if len(ours["groups"]) != len(theirs["groups"]):
        return f"groups: {ours['groups']} against {theirs['groups']}"
    for our, their in zip(ours["groups"], theirs["groups"], strict=True):
        ours_wrong = {
            key: (value, their[key])
            for key, value in our.items()
            if value is not None and value not in (their[key] if key == "backend" else [their[key]])
        }
        if ours_wrong:
            return f"{our['kind']} group, (kvsan, vLLM): {ours_wrong}"
    pairs = {key: (ours[key], theirs[key]) for key in ("num_blocks", "token_capacity")}
    pairs |= {key: (ours["config"][key], value) for key, value in theirs["config"].items()}
    unequal = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    return f"(kvsan, vLLM): {unequal}" if unequal else None
