"""`check` asks the installed vLLM. The tests are in order of their card, to spare start-ups."""

import json
import shlex
from unittest.mock import Mock

import pytest

from sim.engines.planning import asking
from sim.engines.planning.plan import Answer, Stage
from sim.engines.real.process import EngineProcess
from sim.engines.real.releases import numbers_of
from sim.engines.vllm.project import PROJECT, releases
from sim.errors import WriteError
from sim.result import Result
from sim.search.check import remedies
from sim.search.check.options import CheckOptions
from sim.search.check.verdict import CheckResult
from tests.engines.planning.configs import named
from tests.report.page.pages import document_of
from tests.support import command

HUGE = named("DeepseekV3F") | {"n_routed_experts": 50_000}
"""It has 220 GiB of weights."""
MTP = '-sc \'{{"method": "mtp", "num_speculative_tokens": {}}}\''.format
MIXED = "--kv-cache-dtype fp8 --kv-cache-dtype-skip-layers sliding_window"
EXAMPLE = json.dumps({"kv_connector": "ExampleConnector", "kv_role": "kv_both"})
FP8 = {"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}}


def outcome(answer):
    return answer[0], answer[1]["status"]


def index_of(*suffixes):
    names = (f"model.layers.{layer}.{suffix}" for layer in range(4) for suffix in suffixes)
    return {"model.safetensors.index": {"weight_map": dict.fromkeys(names, "a.safetensors")}}


def test_a_clean_verdict_has_the_plan_and_a_scenario_that_replays_it(check, tmp_path):
    status, told = check("Llama", "--block-size 16 --api-key s3cret", f"--save {tmp_path}/s.toml")
    (group,), plan = told["groups"], told["plan"]
    assert (status, group["layers"], group["page_bytes"]) == (0, 4, 16 * 2 * 2 * 128 * 2)
    assert plan["weight_bytes"] == pytest.approx(2 * 43.0e6 + 8.4e6, rel=0.1)
    least, most = plan["token_capacity_range"]
    assert least < plan["token_capacity"] == 16 * plan["num_blocks"] < most
    assert {"a batch of 8", "the longest request"} < {*told["exercised"]}
    assert "s3cret" not in (tmp_path / "s.toml").read_text()
    assert command(f"run {tmp_path}/s.toml --engine vllm").status == 0


def test_a_second_check_starts_no_vllm_unless_the_config_has_changed(check, monkeypatch):
    first = check("Llama")
    with monkeypatch.context() as patches:
        patches.setattr(asking.StartUpProcess, "of", None)
        patches.setattr(EngineProcess, "send", None)
        assert check("Llama") == first
    assert check(named("Llama") | {"num_hidden_layers": 2})[1]["groups"][0]["layers"] == 2


def test_a_log_makes_the_capacity_exact(check, tmp_path):
    (tmp_path / "log").write_text("Available KV cache memory: 2.0 GiB\nKV cache size: 9 tokens")
    _, told = check("Llama", "", f"--log {tmp_path}/log")
    assert told["plan"]["token_capacity_range"] == [2**31 // (4 * 2 * 2 * 128 * 2)] * 2
    assert "the log says 9 tokens" in told["notes"][0]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tp 2", "--tp"),
        ("--kv-cache-dtype FP8", "FP8"),
        ("--mem-fraction-static 0.8", "unrecognized"),
        ("-tp 3", "divisible"),
        ("-tp 2 -dcp 2", "context parallel"),
        ("--max-model-len 65536", "max_position_embeddings"),
        ("--num-gpu-blocks-override 4", "KV cache"),
    ],
)
def test_what_vllm_rejects_is_refused_in_its_own_words(check, flags, cause):
    status, told = check("Llama", flags)
    assert (status, told["status"]) == (1, "refused")
    assert cause in told["refusal"].lower() + told["refusal"]


def test_a_misspelt_flag_gets_its_spelling_and_no_remedy(check):
    _, told = check("Llama", "--kv-cache-dtpye fp8", "")
    assert (told["remedies"], told["notes"][0].endswith("mean --kv-cache-dtype?")) == ([], True)


def test_a_model_that_the_release_does_not_know_is_refused(check):
    _, told = check(named("Llama") | {"model_type": "novel", "architectures": ["NovelForCausalLM"]})
    assert told["refusal"].endswith("knows NovelForCausalLM")


def test_more_sequences_than_mamba_blocks_are_refused_and_the_plan_is_kept(check):
    status, told = check("Qwen3Next", "--num-gpu-blocks-override 40 --max-num-seqs 64")
    assert (status, told["plan"]["num_blocks"]) == (1, 40)
    assert "exceeds available Mamba cache blocks" in told["refusal"]


def test_a_yaml_file_is_read_and_never_written_over(check, tmp_path):
    (tmp_path / "chat.jinja").write_text("{{ messages }}")
    (tmp_path / "serve.yaml").write_text(f"chat-template: {tmp_path}/chat.jinja\nblock-size: 32\n")
    flags = f"--config {tmp_path}/serve.yaml"
    assert check("Llama", flags)[1]["groups"][0]["block_size"] == 32
    for name in ("serve.yaml", "chat.jinja", "config.json"):
        assert "reads that file" in check("Llama", flags, f"--save {tmp_path}/{name}")[1]["error"]


def test_a_pasted_command_names_its_model(typed, tmp_path):
    typed("Llama")
    line = f"vllm serve {tmp_path} --max-model-len 4096 --max-num-seqs 8 --port $PORT"
    ran = command(f"check {shlex.quote(line)} --gpu h100 --json")
    assert (ran.status, json.loads(ran.out)["scenario"]) == (0, str(tmp_path))


@pytest.mark.parametrize(
    ("flags", "what"),
    [
        ("-tp $GPUS", "the shell"),
        ("--enable-log-requests $MORE", "the shell"),
        (f"--kv-transfer-config '{EXAMPLE}'", "ExampleConnector"),
        ("--worker-cls absent.Worker", "absent"),
    ],
)
def test_what_kvsan_cannot_look_at_is_unchecked_and_saves_nothing(check, tmp_path, flags, what):
    status, told = check("Llama", flags, f"--save {tmp_path}/s.toml")
    assert (status, told["status"], (tmp_path / "s.toml").exists()) == (2, "unchecked", False)
    assert what in told["unchecked"][0]["what"]


def test_a_refusal_for_want_of_a_library_is_not_taken_for_vllms(check):
    """vLLM raises on purpose if OpenTelemetry is missing, which its own images have."""
    assert outcome(check("Llama", "--otlp-traces-endpoint localhost:1")) == (0, "clean")


def test_remote_code_runs_only_if_kvsan_itself_is_told_to_trust_it(check, tmp_path):
    model = named("GptOss") | {"model_type": "novel", "auto_map": {"AutoConfig": "novel.Config"}}
    code = "from transformers import GptOssConfig\n"
    code += "class Config(GptOssConfig):\n model_type = 'novel'\n"
    (tmp_path / "novel.py").write_text(f"{code}open({str(tmp_path / 'ran')!r}, 'w')\n")
    assert outcome(check(model)) == (1, "refused")
    check(model, "--trust-remote-code")
    assert not (tmp_path / "ran").exists()
    assert outcome(check(model, "--trust-remote-code", "--trust-remote-code")) == (0, "clean")
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("suffixes", "status", "source"),
    [
        (("self_attn.k_scale", "self_attn.v_scale"), "clean", "checkpoint"),
        (("self_attn.k_proj.k_scale", "self_attn.v_proj.v_scale"), "clean", "checkpoint"),
        (("mlp.down_proj.weight",), "clean", "default"),
    ],
)
def test_a_checkpoints_scales_are_followed_into_the_layers(check, suffixes, status, source):
    _, told = check(named("Llama") | FP8, "--kv-cache-dtype fp8", **index_of(*suffixes))
    assert (told["status"], told["plan"]["scale_source"]) == (status, source)


def test_scales_that_the_loader_drops_are_a_finding(check):
    """With no quantization_config, the layers have no parameter to take them."""
    scales = index_of("self_attn.k_proj.k_scale", "self_attn.v_proj.v_scale")
    status, told = check("DeepseekV3F", "--kv-cache-dtype fp8", **scales)
    assert (status, told["findings"][0]["kind"]) == (1, "bad-scale")
    assert outcome(check("DeepseekV3F", **scales)) == (0, "clean")


@pytest.mark.parametrize(
    ("model", "flags", "path"),
    [
        ("GptOss", "", "window-release"),
        ("DeepseekV32", MTP(2), "draft-rejected"),
        ("Llama", "--enable-lora", "adapter-reload"),
        ("Llama", "--kv-offloading-size 4", "load"),
        ("Llama", "-tp 4 -dcp 2 -pp 2", "preemption"),
    ],
)
def test_what_the_flags_switch_on_is_exercised(check, release, model, flags, path):
    if release < (0, 36) and flags:
        pytest.skip("earlier releases have faults here")
    status, told = check(model, flags)
    assert (status, told["unchecked"], told["findings"]) == (0, [], [])
    assert told["paths"][path] > 0


def test_a_fault_comes_with_a_remedy_that_is_clean_and_a_page(check, tmp_path):
    flags = "--scheduling-policy priority --long-prefill-token-threshold 512"
    status, told = check("Llama", flags, f"--save {tmp_path}/s.toml --html {tmp_path}/p.html")
    assert (status, told["findings"][0]["kind"]) == (1, "wrong-read")
    assert told["remedies"][0]["drop"] == "--scheduling-policy"
    assert command(f"run {tmp_path}/s.toml --engine vllm").status == 1
    assert [side["status"] for side in document_of(tmp_path / "p.html")["sides"]] == [
        "findings",
        "clean",
    ]


def test_the_smallest_pool_that_vllm_accepts_is_tried_for_stalls(check, release):
    """The earliest releases count the null block."""
    flags = "--max-model-len 1600 --block-size 16 --num-gpu-blocks-override {}".format
    _, told = check("Llama", flags(100))
    assert (told["findings"][0]["kind"] if release < (0, 28) else told["status"]) in (
        "stall",
        "refused",
    )
    assert outcome(check("Llama", flags(101))) == (0, "clean")


def test_a_state_that_is_cached_inside_a_block_is_found_on_the_release_that_does_so(check, release):
    if release != (0, 26):
        pytest.skip("only 0.26 has the fault")
    model = named("Qwen3Next") | {"num_nextn_predict_layers": 1}
    _, told = check(model, f"--enable-prefix-caching --mamba-cache-mode align {MTP(1)}")
    assert (told["findings"][0]["kind"], told["exercised"][-1] != "prompts of one token") == (
        "wrong-read",
        True,
    )


def test_weights_that_do_not_fit_are_refused_with_a_number_of_gpus_that_do(typed, monkeypatch):
    monkeypatch.setattr(remedies, "MOST_OF_THE_FLAGS", 1)
    ran = typed(HUGE, "", "--format markdown")
    assert (ran.status, "--tensor-parallel-size 4" in ran.out.replace("\\", "")) == (1, True)


@pytest.mark.parametrize(("share", "status"), [(0.001, "refused"), (0.02, "unchecked")])
def test_memory_refuses_only_with_nothing_set_aside(check, share, status):
    assert check("Llama", f"--gpu-memory-utilization {share}")[1]["status"] == status


def test_rows_left_out_of_a_trace_are_unchecked(check, tmp_path):
    rows = [{"input_length": length, "output_length": 2} for length in (100, 5000, 5000)]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    status, told = check("Llama", "", f"--trace {tmp_path}/t.jsonl")
    assert (status, told["stats"]["requests_finished"]) == (2, 1)
    assert "2 of 3" in told["unchecked"][0]["what"]


def test_the_verdict_is_printed_when_the_scenario_cannot_be_written(typed, tmp_path, monkeypatch):
    def fail(path, document):
        raise WriteError(f"{path}: the disk is full")

    monkeypatch.setattr("sim.cli.check.write_scenario", fail)
    ran = typed("Llama", "", f"--save {tmp_path}/s.toml")
    assert (ran.status, ran.out.split()[0], "full" in ran.err) == (2, "clean:", True)


@pytest.mark.parametrize(("fixed", "tried"), [(27, 1), (31, 6), (36, 6), (99, 2)])
def test_the_first_release_with_the_fix_is_found_in_few_downloads(monkeypatch, fixed, tried):
    """Each release's verdict is made up here, so that none is fetched."""
    seen = []

    def verdict_on(version):
        seen.append(version)
        is_fixed = numbers_of(version)[1] >= fixed
        result = Result(
            scenario="", status="clean" if is_fixed else "refused", expected="", engine=""
        )
        return CheckResult(result, Answer(version, Stage.CACHE, plan=Mock(groups=())), [])

    search = remedies.Search(
        Mock(flags=[], engine="vllm", project=PROJECT), verdict_on("0.26.0"), CheckOptions()
    )
    monkeypatch.setattr(releases, "folders", lambda progress=None: [])
    monkeypatch.setattr(search, "_examine", lambda remedy: verdict_on(remedy.vllm_version))
    found = search._first_release()
    assert (found and found.vllm_version) == (f"0.{fixed}.0" if fixed < 99 else None)
    assert len(seen) - 1 <= tried


def test_mixed_formats_are_stale_until_new_blocks_are_zeroed(check, release):
    _, told = check("GptOss", f"{MIXED} --attention-backend FLASHINFER", "--gpu b200 --no-remedies")
    kinds = [finding["kind"] for finding in told["findings"]]
    assert (kinds, told["unchecked"]) == (["stale-page"] if release < (0, 27) else [], [])


def test_an_amd_card_gets_its_own_backends_and_fp8(check, release):
    if release < (0, 36):
        pytest.skip("one release is enough, and each card costs a start-up")
    status, told = check("Llama", "--kv-cache-dtype fp8", "--gpu mi300")
    (group,) = told["groups"]
    assert (status, group["dtype"], group["backend"][:4]) == (0, "fp8_e4m3fnuz", "rocm")


def test_ascend_is_said_to_be_a_model_and_needs_static_scales(check, release):
    if release < (0, 36):
        pytest.skip("one release is enough, and each card costs a start-up")
    flags, options = "--kv-cache-dtype int8 -q ascend", "--gpu ascend --no-remedies"
    assert "needs static scales" in check("Llama", flags, options)[1]["refusal"]
    status, told = check("Llama", flags, options, quant_model_description={"kv_cache_type": "C8"})
    assert (status, told["groups"][0]["dtype"], told["groups"][0]["block_size"]) == (0, "int8", 128)
    assert "a model of it" in told["notes"][0]
