"""`check` exits 0 only if it looked at all that was asked for, and refuses only if it is sure."""

import json
import shlex
from pathlib import Path

import pytest

from tests.engines.vllm.planning.configs import named
from tests.engines.vllm.planning.lines import STOP_AFTER_PARSING, TAKEN
from tests.support import command

H100 = "--gpu h100"
HUGE = named("DeepseekV3F") | {"n_routed_experts": 50_000}
"""It has 220 GiB of weights."""


def outcome(answer):
    return answer[0], answer[1]["status"]


@pytest.mark.parametrize(
    "flags", [*TAKEN[:3], TAKEN[9], "HF_HOME=/x VLLM_USE_DEEP_GEMM=0 --port $PORT", "-dp 2 -q fp8"]
)
def test_flags_that_leave_the_cache_alone_stay_clean(check, flags):
    status, told = check("Llama", flags)
    assert (status, told["status"], told["caveats"]) == (0, "clean", [])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tp 2", "has no --tp"),
        ("--kv-cache-dtype FP8", "did you mean fp8?"),
        ("--enable-prefix-caching true", "is a switch"),
        ("--mem-fraction-static 0.8 --page-size 16", "has no --page-size"),
        ("--attention-backend flash-attn", "did you mean FLASH_ATTN?"),
        ("-tp 2 -dcp 2", "2 KV heads"),
        ("-dcp 2", "does not divide"),
        ("-ep", "needs experts"),
        ("--spec-tokens 3", "needs a model"),
        ("--swap-space 4 --disable-sliding-window", "has no --swap-space"),
    ],
)
def test_what_vllm_rejects_is_refused(check, flags, cause):
    status, told = check("Llama", flags)
    assert (status, told["status"], cause in told["refusal"]) == (1, "refused", True)


def test_a_rejected_flag_is_refused_even_for_an_unknown_model(check):
    novel = named("Llama") | {"architectures": ["Novel"]}
    assert outcome(check(novel, "--tp 2")) == (1, "refused")
    status, told = check(novel)
    assert (status, told["status"], "Novel" in told["error"]) == (2, "unchecked", True)


@pytest.mark.parametrize(
    ("flags", "what"),
    [
        ("-tp 4 -dcp 2", "context parallelism"),
        ("--disable-sliding-window", "--disable-sliding-window"),
        ("--kv-transfer-config.kv_connector NixlConnector", "KV transfer"),
        ("--kv-offloading-size 8", "KV offloading"),
        ("--enable-lora", "LoRA"),
        ("--prefix-match-unit 8", "inside a block"),
        ("--kv-cache-dtype turboquant_k8v4", "turboquant_k8v4"),
        ("--spec-method dflash --spec-tokens 3", "dflash"),
        ("--spec-method eagle3 --spec-model org/draft --spec-tokens 3", "EAGLE"),
        ("-ac.flash_attn_version 2", "flash_attn_version"),
        ("VLLM_KV_CACHE_LAYOUT=HND", "VLLM_KV_CACHE_LAYOUT"),
        ("-tp $GPUS", "the shell"),
        ("--enforce-eager $MORE", "the shell"),
        ("--config=serve.yaml", "vLLM ignores"),
        ("-q bitsandbytes", "bitsandbytes"),
        ("--attention-backend CUTLASS_MLA --cpu-offload-gb 4", "host memory"),
        ("python -m sglang.launch_server --model-path m --tp 2", "SGLang"),
    ],
)
def test_what_changes_the_cache_and_is_not_modelled_is_unchecked(check, flags, what):
    status, told = check("Llama", flags, H100)
    assert (status, told["status"]) == (2, "unchecked")
    assert what in told["unchecked"][0]["what"]


def test_a_feature_that_translation_skips_is_unchecked(check):
    flags = "--enable-prefix-caching"
    status, told = check("Nemotron", flags, "--vllm-version 0.27.0")
    assert (status, told["status"], '"all"' in told["caveats"][0]) == (2, "unchecked", True)
    status, told = check("Qwen3Next", "--kv-cache-dtype fp8 --kv-cache-dtype-skip-layers 3", H100)
    assert (status, told["caveats"][0].startswith("prefix caching")) == (2, True)


@pytest.mark.parametrize("version", ["0.25.0", "0.30.0", "0.34.0", "0.36.0", "0.33.0.dev5", "main"])
@pytest.mark.parametrize("flags", ["", "--calculate-kv-scales --block-size 7"])
def test_an_unknown_release_is_neither_clean_nor_refused(check, version, flags):
    status, told = check("Llama", flags, f"--vllm-version {version}")
    assert (status, told["status"], told["plan"]) == (2, "unchecked", None)


@pytest.mark.parametrize(
    ("image", "status"),
    [
        ("vllm/vllm-openai:latest", 2),
        ("vllm/vllm-openai", 2),
        ("vllm/vllm-openai:nightly", 2),
        ("vllm/vllm-openai:v0.33.0rc1", 2),
        ("nvcr.io/nvidia/vllm:26.01-py3 vllm serve", 2),
        ("ours/server:0.33.0 vllm serve", 2),
        ("vllm/vllm-openai:v0.27.1-cu130", 0),
    ],
)
def test_an_image_is_judged_only_if_its_release_is_known(check, tmp_path, image, status):
    (tmp_path / "config.json").write_text(json.dumps(named("Llama")))
    line = Path(f"'docker run -v vllm:cache {image} {tmp_path}'")
    assert (check(line)[0], check(line, options="--vllm-version 0.35.0")[0]) == (status, 0)


def test_weights_that_do_not_fit_are_refused_with_the_least_gpus_that_do(check):
    status, told = check(HUGE, options=H100)
    assert (status, told["status"], told["plan"]["pool_source"]) == (1, "refused", "minimum")
    assert [remedy["add"] for remedy in told["remedies"]] == [["--tensor-parallel-size", "4"]]
    flags = [
        "-tp 2",
        "-tp 4",
        "-dp 4 -ep",
        "--num-gpu-blocks-override 9000",
        "--cpu-offload-gb 200",
    ]
    assert [check(HUGE, each, H100)[0] for each in flags] == [1, 0, 0, 1, 2]


def test_a_refusal_that_depends_on_the_gpu_needs_its_name(check):
    status, told = check(HUGE, "-tp 2")
    assert (status, "--gpu" in told["unchecked"][0]["advice"]) == (2, True)
    assert outcome(check(HUGE)) == (1, "refused")


@pytest.mark.parametrize(
    ("share", "expected"), [(0.001, (1, "refused")), (0.052, (2, "unchecked")), (0.1, (0, "clean"))]
)
def test_memory_refuses_only_beyond_the_estimates_doubt(check, share, expected):
    assert outcome(check("Llama", f"--gpu-memory-utilization {share}", H100)) == expected


@pytest.mark.parametrize(
    ("model", "flags", "options", "kind", "is_shown"),
    [
        ("Qwen3Next", "--scheduling-policy priority", H100, "wrong-read", True),
        ("Llama", "--scheduling-policy priority", H100, "wrong-read", False),
        ("Qwen3VL", "--scheduling-policy priority", H100, "wrong-read", False),
        (
            "Llama",
            "--scheduling-policy priority --no-async-scheduling "
            "--spec-method ngram --spec-tokens 3",
            H100,
            "wrong-read",
            True,
        ),
        (
            "Qwen3_5ForCond",
            "--enable-prefix-caching --mamba-cache-mode align --spec-method mtp --spec-tokens 1",
            "--vllm-version 0.26.0",
            "wrong-read",
            True,
        ),
        (
            "Llama",
            "--max-model-len 1600 --num-gpu-blocks-override 100",
            "--vllm-version 0.27.0",
            "stall",
            True,
        ),
        (
            "Llama",
            "--block-size 256",
            "--gpu b200 --vllm-version 0.27.0",
            "block-size-mismatch",
            False,
        ),
        (
            "Llama",
            "--spec-method ngram --spec-tokens 4 --long-prefill-token-threshold 4",
            H100,
            "crash",
            False,
        ),
        (
            "Qwen3Next",
            "--prefix-match-unit 16 --max-model-len 544 --num-gpu-blocks-override 8",
            "--gpu a100",
            "stall",
            False,
        ),
    ],
)
def test_a_known_fault_is_a_finding(check, tmp_path, model, flags, options, kind, is_shown):
    saved = tmp_path / "s.toml"
    status, told = check(model, flags, f"{options} --save {saved} --html {tmp_path}/p.html")
    assert (status, told["status"], told["findings"][0]["kind"]) == (1, "findings", kind)
    assert (told["findings"][0]["step"] is not None, saved.exists()) == (is_shown, is_shown)
    assert not is_shown or command(f"run {saved}").status == 1
    for remedy in told["remedies"]:
        later = f"--vllm-version {remedy['vllm_version']}" * bool(remedy["vllm_version"])
        if not remedy["drop"]:
            assert (
                check(model, f"{flags} {shlex.join(remedy['add'])}", f"{options} {later}")[0] == 0
            )


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("Llama", "--long-prefill-token-threshold 512"),
        ("Qwen3Next", "--scheduling-policy priority --no-enable-prefix-caching"),
        ("Qwen3Next", "--scheduling-policy priority --max-num-seqs 1"),
        ("Llama", "--spec-method ngram --spec-tokens 4 --long-prefill-token-threshold 5"),
        ("Llama", "--max-model-len 1600 --num-gpu-blocks-override 101"),
    ],
)
def test_flags_that_stop_short_of_a_known_fault_are_clean(check, model, flags):
    assert outcome(check(model, flags, H100)) == (0, "clean")


def test_rows_left_out_of_a_trace_are_unchecked_even_beside_a_finding(check, tmp_path):
    rows = [{"input_length": length, "output_length": 2} for length in (100, 5000, 5000)]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags, options = "--max-model-len 4096", f"--trace {tmp_path}/t.jsonl"
    status, told = check("Llama", flags, options)
    assert (status, "2 of 3" in told["unchecked"][0]["what"]) == (2, True)
    flags += " --scheduling-policy priority --long-prefill-token-threshold 512"
    status, told = check("Llama", flags, options)
    assert (status, "2 of 3" in told["unchecked"][0]["what"], told["remedies"]) == (1, True, [])


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_an_unchecked_verdict_says_what_and_what_to_do(check, tmp_path, form):
    check("Llama")
    ran = command(f"check {tmp_path} --format {form} --html {tmp_path}/p.html -- --enable-lora")
    words = " ".join(ran.out.split())
    assert (ran.status, words.lstrip("# ").startswith("unchecked")) == (2, True)
    assert (words.count("LoRA"), "leave it out" in words, "ended by" in words) == (1, True, False)


@pytest.mark.parametrize("flags", STOP_AFTER_PARSING)
def test_a_flag_that_is_not_known_to_be_harmless_is_unchecked(check, flags):
    status, told = check("Llama", flags, H100)
    assert (status, told["caveats"][0].startswith("whether vLLM starts with")) == (2, True)


@pytest.fixture
def paste(check, tmp_path):
    """Check a whole command, in which MODEL stands for a sound model."""
    (tmp_path / "config.json").write_text(json.dumps(named("Llama")))
    return lambda line: check(Path(shlex.quote(line.replace("MODEL", str(tmp_path)))), "", H100)


IMAGE = "vllm/vllm-openai:v0.33.0"


@pytest.mark.parametrize(
    ("line", "what"),
    [
        ("vllm serve MODEL --scheduling-policy priority & vllm serve MODEL", "several servers"),
        ("vllm serve MODEL --port 1; vllm serve MODEL", "several servers"),
        ("vllm serve MODEL\npython -m vllm.entrypoints.api_server --model MODEL", "several"),
        (f"docker run -d {IMAGE} MODEL\ndocker run {IMAGE} MODEL", "several servers"),
        (f"docker run {IMAGE} MODEL & vllm serve MODEL", "several servers"),
        ("vllm serve MODEL & sh -c 'vllm serve MODEL --tp 2'", "several servers"),
        ("uv run --with vllm==0.36.0 vllm serve MODEL", "0.36.0"),
        ("pip install -U vllm && vllm serve MODEL", "without a pin"),
        ("pip install 'vllm>=0.26' && vllm serve MODEL", "without a pin"),
        ("pip install -r requirements.txt; vllm serve MODEL", "without a pin"),
        ("uvx vllm serve MODEL", "without a pin"),
        ("vllm serve MODEL --served-model-name a $EXTRA_ARGS", "the shell"),
        ('vllm serve MODEL --api-key k "$@"', "the shell"),
        ('vllm serve MODEL --api-key "${ARGS[@]}"', "the shell"),
        ("source prod.env && vllm serve MODEL", "a file or a script"),
        (". ./prod.env; vllm serve MODEL", "a file or a script"),
        ("env $(cat prod.env) vllm serve MODEL", "the shell"),
        (f"docker run --rm $OPTIONS {IMAGE} MODEL", "the shell"),
        (f"docker run --env-file prod.env {IMAGE} MODEL", "a file or a script"),
        (f"docker run -e VLLM_KV_CACHE_LAYOUT {IMAGE} --model MODEL", "VLLM_KV_CACHE_LAYOUT"),
    ],
)
def test_a_command_that_is_not_seen_whole_is_unchecked(paste, line, what):
    status, told = paste(line)
    assert (status, told["status"]) == (2, "unchecked")
    assert what in told["unchecked"][0]["what"]


@pytest.mark.parametrize(
    ("line", "release"),
    [
        ("pip install vllm==0.26.0 && vllm serve MODEL", "0.26.0"),
        ("uv run --with=vllm[audio]==0.27.0 vllm serve MODEL", "0.27.0"),
        ("uvx vllm@0.26.0 serve MODEL", "0.26.0"),
        ("pip install ray && vllm serve MODEL --stream-interval 4", "0.33.0"),
        ("source .venv/bin/activate && vllm serve MODEL --api-key $KEY &", "0.33.0"),
        (f"docker pull {IMAGE} && docker run -e HF_TOKEN -p $PORT:80 {IMAGE} MODEL", "0.33.0"),
        (f"docker run -v $HOME/models:/models {IMAGE} vllm serve MODEL", "0.33.0"),
    ],
)
def test_a_command_that_is_seen_whole_is_judged_on_its_release(paste, line, release):
    status, told = paste(line)
    assert (status, told["plan"]["version"]) == (0, release)


def test_an_unchecked_verdict_saves_no_scenario_that_would_run_clean(check, tmp_path):
    check("Llama")
    ran = command(f"check {tmp_path} --save {tmp_path}/s.toml -- --enable-lora")
    assert (ran.status, "s.toml" in ran.out, "s.toml is not written" in ran.err) == (2, False, True)
    assert not (tmp_path / "s.toml").exists()


def test_a_fault_is_saved_although_a_flag_is_unchecked(check, tmp_path):
    flags = "--attention-backend FLASHINFER --kv-cache-dtype fp8 --enable-lora"
    flags += " --kv-cache-dtype-skip-layers sliding_window"
    options = f"--gpu b200 --vllm-version 0.26.0 --save {tmp_path}/s.toml"
    assert check("GptOss", flags, options)[0] == 1
    assert "leaves out --enable-lora" in (tmp_path / "s.toml").read_text()
    assert command(f"run {tmp_path}/s.toml").status == 1
