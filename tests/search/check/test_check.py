"""`check` gives a verdict that a saved scenario replays, and remedies that really work."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import sim
from tests.engines.vllm.planning.configs import CONFIGS, named
from tests.support import ROOT, command

MIXED = "--attention-backend FLASHINFER --kv-cache-dtype fp8"
MIXED += " --kv-cache-dtype-skip-layers sliding_window"
FIVE_DRAFTS = """--speculative-config '{"method": "mtp", "num_speculative_tokens": 5}'"""


def kinds(told):
    return [finding["kind"] for finding in told["findings"]]


def test_mixed_formats_are_stale_on_0_26_and_clean_on_0_33(check, tmp_path):
    saving = f"--gpu b200 --save {tmp_path}/s.toml"
    status, told = check("GptOss", MIXED, f"{saving} --vllm-version 0.26.0")
    assert (status, kinds(told)) == (1, ["stale-page"])
    replayed = sim.run(tmp_path / "s.toml")
    assert (replayed.to_json()["findings"], replayed.exit_status) == (told["findings"], 1)
    assert told["remedies"][0]["vllm_version"] == "0.27.0"
    status, told = check("GptOss", MIXED, saving)
    assert (status, told["status"], told["remedies"]) == (0, "clean", [])
    assert sim.run(tmp_path / "s.toml").to_json()["stats"] == told["stats"]
    assert told["paths"]["page-changed-format"] > 0


def test_a_kernel_that_masks_its_loads_is_safe_even_on_0_26(check):
    flags = MIXED.replace("FLASHINFER", "TRITON_ATTN")
    assert check("GptOss", flags, "--vllm-version 0.26.0")[0] == 0


def test_what_the_planner_refuses_keeps_its_layout_and_gets_remedies(check):
    status, told = check("GptOss", "--kv-cache-dtype fp8 --calculate-kv-scales")
    assert (status, told["status"], len(told["groups"])) == (1, "refused", 2)
    assert [remedy["drop"] for remedy in told["remedies"]] == ["--calculate-kv-scales"]


def test_a_ring_that_does_not_divide_is_refused_with_its_layout_and_remedies(check):
    status, told = check("Qwen4Exp", FIVE_DRAFTS)
    assert (status, told["status"], "1616" in told["refusal"]) == (1, "refused", True)
    assert {group["block_size"] for group in told["groups"] if group["kind"] != "ring"} == {1616}
    additions = [shlex.join(remedy["add"]) for remedy in told["remedies"] if remedy["add"]]
    assert additions == [FIVE_DRAFTS.replace("5", "4"), "--block-size 48"]
    assert [check("Qwen4Exp", f"{FIVE_DRAFTS} {added}")[0] for added in additions] == [0, 0]


def test_hoppers_own_rounding_needs_its_name(check):
    def size(options):
        told = check("Qwen3Next", options=options)[1]
        return {group["block_size"] for group in told["groups"]}, "576" in told["notes"][0]

    assert (size(""), size("--gpu h100")) == (({544}, True), ({576}, True))


@pytest.mark.parametrize("more", ["", "--no-async-scheduling", "--block-size 64", FIVE_DRAFTS])
def test_priorities_with_a_prefill_threshold_meet_the_fault_in_vllms_scheduler(check, more):
    flags = f"--scheduling-policy priority --long-prefill-token-threshold 512 {more}"
    _, told = check("DeepseekV3For" if "mtp" in more else "Llama", flags)
    assert kinds(told) == ["wrong-read"]
    assert ["--no-enable-prefix-caching"] in [remedy["add"] for remedy in told["remedies"]]


@pytest.mark.parametrize("family", ["GptOss", "Gemma3"])
def test_that_fault_is_met_beside_a_window_too(check, family):
    _, told = check(family, "--scheduling-policy priority --long-prefill-token-threshold 512")
    story = [event["message"] for event in told["findings"][0]["history"]]
    assert any("is preempted" in line for line in story)


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_model_that_does_not_fit_has_no_plain_title_and_no_capacity(check, tmp_path, form):
    flags = "--gpu-memory-utilization 0.0001"
    capacity = check("Llama", flags)[1]["plan"]["token_capacity"]
    told = command(f"check {tmp_path} --format {form} -- {flags}").out
    assert told.lstrip("# ").startswith("refused")
    assert ("none, by the estimate" in told, f"{capacity:,} tokens" in told) == (True, False)


@pytest.mark.parametrize(
    ("flags", "added"),
    [("-tp 6", "--tensor-parallel-size"), ("--num-gpu-blocks-override 100", "--max-model-len")],
)
def test_a_size_that_does_not_fit_is_fixed_by_one_that_does(check, flags, added):
    words = check("Llama", flags)[1]["remedies"][0]["add"]
    assert (words[0], check("Llama", f"{flags} {' '.join(words)}")[0]) == (added, 0)


def test_a_saved_refusal_has_requests_that_judge_other_designs(check, tmp_path):
    check("Qwen4Exp", FIVE_DRAFTS, f"--save {tmp_path}/s.toml")
    rows = json.loads(command(f"run {tmp_path}/s.toml --compare design.ring_sizing --json").out)
    assert [row["outcome"] for row in rows["rows"]] == ["ring-overwrite", "refused", *["clean"] * 2]


@pytest.mark.parametrize(
    "launch",
    [
        "HF_TOKEN=sesame vllm serve",
        "python -m vllm.entrypoints.openai.api_server --model",
        "docker run --gpus all -e HF_TOKEN=sesame vllm/vllm-openai:v0.26.0 --model",
    ],
)
def test_a_whole_command_is_judged_with_its_images_version(check, launch, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(named("GptOss")))
    status, told = check(Path(f"'{launch} {tmp_path} {MIXED}'"), options="--gpu b200")
    assert (status, "sesame" in json.dumps(told)) == (int("docker" in launch), False)


def test_kvsans_own_option_after_the_dashes_is_an_error(check):
    assert "before the two dashes" in check("Llama", "--gpu b200")[1]["error"]


FAMILIES = ["Llama", "MistralFor", "Gemma3", "Gemma4", "GptOss", "Llama4", "DeepseekV32"]
FAMILIES += ["NemotronH", "Qwen3Next", "Qwen4Exp"]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_clean_by_default_and_under_pressure(check, family):
    status, told = check(family, "--spec-method ngram --spec-tokens 3")
    assert (status, told["refusal"]) == (0, None)
    assert all(told["paths"][path] for path in ("abort", "prefix-hit", "page-reused"))
    assert all(group["layers"] for group in told["groups"])


@pytest.mark.parametrize("gpu", ["a100", "b200", "mi300"])
def test_a_checkpoints_scales_raise_no_alarm(check, gpu, tmp_path):
    scheme = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False}
    scheme |= {"symmetric": True}
    quantisation = {"quant_method": "compressed-tensors", "kv_cache_scheme": scheme}
    path = tmp_path / "model.json"
    path.write_text(json.dumps(named("Llama") | {"quantization_config": quantisation}))
    status, told = check(path, options=f"--gpu {gpu}")
    assert (status, told["plan"]["scale_source"]) == (0, "checkpoint")


def test_ascend_refuses_int8_without_static_scales(check):
    status, told = check("Llama", "--kv-cache-dtype int8", "--gpu ascend")
    assert (status, "static scales" in told["refusal"]) == (1, True)


def test_a_trace_runs_on_the_whole_pool(check, tmp_path):
    rows = [{"timestamp": 10 * n, "input_length": 300, "output_length": 5} for n in range(7)]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    _, told = check("Llama", options=f"--trace {tmp_path}/t.jsonl --save {tmp_path}/s.toml")
    assert told["stats"]["requests_finished"] == 7
    assert told["stats"]["pool_blocks"] == told["plan"]["num_blocks"] - 1
    assert sim.run(tmp_path / "s.toml").to_json()["stats"] == told["stats"]


def test_an_unmodelled_flag_is_listed_and_its_value_is_not(check, tmp_path):
    _, told = check("Llama", "--api-key sesame --enable-lora")
    assert any("--enable-lora" in entry for entry in told["not_checked"])
    check("Llama", "--api-key sesame", f"--save {tmp_path}/s.toml")
    assert "sesame" not in json.dumps(told) + (tmp_path / "s.toml").read_text()


def test_flags_before_the_dashes_get_advice():
    ran = command("check model.json --kv-cache-dtype fp8")
    assert (ran.status, "go after two dashes" in ran.err) == (2, True)


def test_a_whole_check_of_a_pasted_command_imports_no_torch(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS["GptOssForCausalLM"]))
    words = ["-X", "importtime", "-m", "sim", "check", f"vllm serve {tmp_path} --block-size 32"]
    ran = subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, check=True)
    assert b"block 32" in ran.stdout
    assert b" sim.search.check.stress\n" in ran.stderr
    assert b" torch\n" not in ran.stderr
