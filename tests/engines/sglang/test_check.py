"""`check` asks SGLang's own start-up, some of it in earlier releases. This takes CPU minutes."""

import json

import pytest

from sim.engines.planning.plan import GIB
from sim.search.check import remedies
from tests.report.page.pages import document_of
from tests.support import ROOT, command

pytestmark = pytest.mark.usefixtures("newest")
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
DENSE = ROOT / "docs" / "guides" / "dense.json"
ON_AN_H100 = "--gpu h100 --sglang-version 1.0.1 --no-remedies"


def check(flags, options=ON_AN_H100, model=DENSE):
    ran = command(f"check {model} --json {options} -- {flags}")
    return ran.status, json.loads(ran.out)


def saved(folder, **keys):
    (model := folder / "config.json").write_text(json.dumps(keys))
    return model


def test_weights_that_only_a_gpu_can_repack_count_as_they_were_made(tmp_path):
    model = saved(tmp_path, **json.loads(DENSE.read_text()), quantization_config=FP8)
    options = "--gpu b200 --sglang-version 1.0.1"
    quantised, plain = (
        check("", options, one)[1]["plan"]["weight_bytes"] for one in (model, DENSE)
    )
    assert plain / 2 < quantised < plain


def test_the_card_decides_the_backend_and_the_page():
    _, verdict = check(
        "--max-total-tokens 4096 --enable-lora --max-lora-rank 8 --lora-target-modules all",
        "--gpu b200 --sglang-version 1.0.1",
    )
    (group,) = verdict["groups"]
    assert (group["backend"], group["block_size"]) == ("trtllm-mha", 64)
    assert verdict["plan"]["token_capacity"] == 4096
    assert verdict["status"] == "unchecked"
    assert any("--enable-lora" in caveat for caveat in verdict["caveats"])


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--page-sise 4 --api-keys s3", "unrecognized arguments: --page-sise 4 --api-keys ***"),
        ("--mem-fraction-static 0.001", "no GPU memory for the KV cache"),
    ],
)
def test_a_refusal_is_in_sglangs_words(flags, reason):
    status, verdict = check(flags)
    assert (status, verdict["status"]) == (1, "refused")
    assert reason in verdict["refusal"]


def test_a_log_makes_the_capacity_exact(tmp_path):
    lines = "Load weight begin. avail mem=20.00 GB", "Load weight end. type=M, avail mem=12.00 GB"
    (tmp_path / "log").write_text("\n".join((*lines, "max_total_num_tokens=9, ")))
    status, verdict = check("--mem-fraction-static 0.5", f"{ON_AN_H100} --log {tmp_path}/log")
    plan = verdict["plan"]
    tokens = 2 * GIB // plan["footprint"]["unbounded_per_token"]
    assert (status, plan["pool_source"]) == (0, "log")
    assert plan["token_capacity_range"] == [pytest.approx(tokens, abs=1)] * 2
    assert "the log says 9 tokens" in verdict["notes"][0]


def test_what_the_shell_fills_in_may_mend_a_refusal():
    flags = "--mem-fraction-static 0.001 --port $PORT"
    assert check(flags)[1]["status"] == "refused"
    assert check(f"{flags} --tp $GPUS")[1]["status"] == "unchecked"


@pytest.mark.parametrize(
    ("program", "status"), [("sglang serve", 0), ("python -m sglang.launch_server", 1)]
)
def test_only_serve_has_its_own_options(program, status):
    line = f"{program} --model {DENSE} --model-type llm --context-len 64"
    assert command(f"check '{line}' {ON_AN_H100}").status == status


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("Qwen/Qwen3.8-2.4T-A95B-FP8-MXFP4", "Cookbook"),
        (f"{DENSE} --config elsewhere.yaml", "cannot read the flags"),
    ],
)
def test_flags_that_kvsan_cannot_see_leave_no_verdict(words, cause):
    ran = command(f"check 'sglang serve {words}' {ON_AN_H100} --json")
    assert (ran.status, cause in json.loads(ran.out)["error"]) == (2, True)


def test_a_malformed_config_is_named_with_its_line(tmp_path):
    (tmp_path / "flags.yaml").write_text("page-size: 16\n```\n")
    ran = command(f"check {DENSE} {ON_AN_H100} --json -- --config {tmp_path}/flags.yaml")
    assert (ran.status, 'flags.yaml", line 2' in json.loads(ran.out)["error"]) == (2, True)


def test_the_stand_in_keeps_states_in_the_models_own_chunks(tmp_path):
    mamba = {"architectures": ["NemotronHForCausalLM"], "model_type": "nemotron_h", "n_groups": 8}
    model = saved(
        tmp_path, **mamba, num_hidden_layers=2, hybrid_override_pattern="M*", chunk_size=128
    )
    assert check("", f"{ON_AN_H100} --save {tmp_path}/saved.toml", model)[0] == 0
    assert "checkpoint_alignment = 128" in (tmp_path / "saved.toml").read_text()


def test_a_window_longer_than_the_requests_is_checked(tmp_path):
    windows = {"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss"}
    model = saved(tmp_path, **windows, num_hidden_layers=2, sliding_window=512, dtype="bfloat16")
    status, verdict = check("", model=model)
    assert (status, verdict["groups"][1]["window"]) == (0, 512)


def test_a_fault_of_an_earlier_release_is_saved_and_drawn_with_its_remedies(tmp_path, monkeypatch):
    monkeypatch.setattr(remedies, "MOST_OF_THE_FLAGS", 1)
    hybrid = {"architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next"}
    model = saved(
        tmp_path, **hybrid, num_hidden_layers=4, full_attention_interval=4, num_experts=16
    )
    options = f"--gpu h100 --sglang-version 0.5.22 --save {tmp_path}/saved.toml"
    options += f" --html {tmp_path}/page.html"
    status, verdict = check("--enable-mixed-chunk", options, model)
    assert (status, verdict["findings"][0]["kind"]) == (1, "wrong-read")
    assert "error[wrong-read]" in command(f"run {tmp_path}/saved.toml --sglang-version 0.5.22").out
    changes = [
        (one["sglang_version"], one["vllm_version"], one["drop"]) for one in verdict["remedies"]
    ]
    assert changes == [("0.5.23", None, None), (None, None, "--enable-mixed-chunk")]
    assert document_of(tmp_path / "page.html")["sides"][1]["label"] == "With the remedy"
