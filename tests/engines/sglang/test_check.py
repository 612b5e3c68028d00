"""`check` asks SGLang's own start-up, some of it in earlier releases. This takes CPU minutes."""

import json

import pytest

from tests.support import ROOT, command

pytestmark = pytest.mark.usefixtures("newest")
DENSE = ROOT / "docs" / "guides" / "dense.json"


def check(flags, options="--gpu h100 --sglang-version 1.0.1", model=DENSE):
    ran = command(f"check {model} --json {options} -- {flags}")
    return ran.status, json.loads(ran.out)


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


def test_check_finds_a_fault_of_an_earlier_release_and_saves_it(tmp_path):
    hybrid = {"architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next"}
    (model := tmp_path / "config.json").write_text(
        json.dumps(
            hybrid | {"num_hidden_layers": 4, "full_attention_interval": 4, "num_experts": 16}
        )
    )
    options = f"--gpu h100 --sglang-version 0.5.22 --save {tmp_path}/saved.toml"
    status, verdict = check("--enable-mixed-chunk", options, model)
    assert (status, verdict["findings"][0]["kind"]) == (1, "wrong-read")
    assert "error[wrong-read]" in command(f"run {tmp_path}/saved.toml --sglang-version 0.5.22").out
