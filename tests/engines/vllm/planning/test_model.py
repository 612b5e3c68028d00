import gzip
import json
from dataclasses import astuple

import pytest
from sim.engines.vllm.planning.fields import MAX_FILE_BYTES

from sim.engines.vllm.planning.plan import parse_flags, plan, read_model
from sim.errors import InputError, Refusal
from tests.engines.vllm.planning.configs import CONFIGS, flat, named, planned, saved

STATIC_FP8 = {"dynamic": False, "num_bits": 8, "type": "float"}
MODELOPT = {
    "producer": {"name": "modelopt"},
    "quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"},
}


@pytest.mark.parametrize(
    ("config", "footprint"),
    [
        ("Qwen2For", (4 * 1024, 0, 0, 0)),  # its window is switched off
        ("Qwen3For", (4 * 1024, 0, 0, 0)),  # the head size is not hidden size over heads
        ("MistralFor", (0, 4 * 1024, 0, 0)),  # a window by default
        ("Gemma3ForCond", (2 * 1024, 12 * 1024, 0, 0)),  # no pattern: every sixth is full
        ("Gemma4ForCond", (2 * 4096, 4 * 8192, 0, 0)),
        ("Gemma4ForCausal", (4096, 3 * 8192, 0, 0)),  # two layers borrow their cache
        ("Llama4ForCond", (1024, 3 * 1024, 0, 0)),  # an empty list: every fourth is full
        ("DeepseekV32", (4 * 1152, 0, 4 * 132, 0)),
        ("GlmMoeDsa", (4 * 1152, 0, 3 * 132, 0)),  # one layer has no indexer of its own
        ("Nemotron", (2 * 1024, 0, 0, 4 * (32 * 64 * 128 * 4 + 3 * 3072 * 2))),
        ("Qwen3Next", (2 * 2048, 0, 0, 6 * 536 * 2048)),
        ("Qwen4", (2 * 2048, 0, 2 * 64, 6 * 1566 * 2048)),
    ],
)
def test_each_family_costs_what_its_fields_say(tmp_path, config, footprint):
    assert astuple(planned(tmp_path, config).footprint) == footprint


@pytest.mark.parametrize("name", ["indexed_attention", "qwen_sparse_attention"])
def test_sparse_layers_go_by_any_name(tmp_path, name):
    renamed = json.loads(json.dumps(named("Qwen4")).replace('"full_attention"', f'"{name}"'))
    assert planned(tmp_path, renamed) == planned(tmp_path, "Qwen4")


def test_nemotron_may_list_its_layers_by_name(tmp_path):
    config = named("Nemotron") | {"hybrid_override_pattern": None, "num_hidden_layers": None}
    names = ["mamba", "mlp", "linear_attention", "attention", "mlp", "mamba", "mamba", "attention"]
    assert planned(tmp_path, config | {"layers_block_type": names}) == planned(tmp_path, "Nemotron")


@pytest.mark.parametrize(("inner", "kind"), [("mistral", "sliding"), ("ministral3", "full")])
def test_a_wrapper_takes_the_defaults_of_its_language_model(tmp_path, inner, kind):
    config = named("Mistral3") | {"text_config": flat(inner)}
    assert [group.kind for group in planned(tmp_path, config).groups] == [kind]


def test_gemma_4_may_list_its_heads_layer_by_layer(tmp_path):
    config = {key: value for key, value in named("Gemma4").items() if "global" not in key}
    wide = {"head_dim": 512, "num_key_value_heads": 2}
    listed = planned(tmp_path, config | {"per_layer_config": {"02": wide, "05": wide}})
    assert listed == planned(tmp_path, "Gemma4")


@pytest.mark.parametrize(
    ("stated", "dtype"),
    [({"dtype": "float16"}, "fp16"), ({"torch_dtype": "float32"}, "bf16"), ({}, "bf16")],
)
def test_the_dtype_has_two_keys_and_a_default(tmp_path, stated, dtype):
    assert planned(tmp_path, named("Llama") | {"torch_dtype": None} | stated).dtype == dtype


@pytest.mark.parametrize(
    ("quantisation", "side", "expected"),
    [
        ({"quant_method": "fp8"}, {}, (None, "bf16", "default")),
        ({"quant_method": "fp8", "kv_cache_scheme": "static"}, {}, ("fp8", "bf16", "default")),
        (
            {"quant_method": "compressed-tensors", "kv_cache_scheme": STATIC_FP8},
            {},
            ("fp8", "fp8", "checkpoint"),
        ),
        (None, {"hf_quant_config": MODELOPT}, ("fp8", "fp8", "checkpoint")),
        (None, {"quant_model_description": {"kv_cache_type": "C8"}}, ("int8", "bf16", "default")),
    ],
)
def test_kv_quantisation_is_not_that_of_the_weights(tmp_path, quantisation, side, expected):
    folder = saved(tmp_path, named("Llama") | {"quantization_config": quantisation}, **side)
    for source in (folder, folder / "config.json"):
        made = plan(read_model(source))
        assert (made.checkpoint_kv, made.groups[0].dtype, made.scale_source) == expected
    assert plan(read_model(folder), parse_flags(["--kv-cache-dtype bfloat16"])).kv_option != "fp8"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = json.dumps(named("Llama") | {"note": "\xe9"}, indent=1, ensure_ascii=False)
    (tmp_path / "saved.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_model(tmp_path / "saved.json") == read_model(saved(tmp_path, named("Llama")))


@pytest.mark.parametrize(
    ("config", "change", "cause"),
    [
        (
            "Llama",
            {"architectures": ["JambaForCausalLM"]},
            "architectures: 'JambaForCausalLM' is not",
        ),
        ("Llama", {"architectures": None}, "architectures: is missing"),
        ("Llama", {"kv_lora_rank": 512}, "kv_lora_rank: shapes the cache"),
        (
            "Llama",
            {"num_hidden_layers": 10**9},
            "num_hidden_layers: expected a whole number from 1",
        ),
        ("Llama", {"num_hidden_layers": None}, "num_hidden_layers: is missing"),
        ("Llama", {"num_key_value_heads": 3}, "num_key_value_heads: 3 does not divide the 8"),
        ("Llama", {"head_dim": "128"}, "head_dim: expected a whole number"),
        ("Llama", {"torch_dtype": "int3"}, "torch_dtype: 'int3' is not known"),
        ("Llama", {"layer_types": ["mamba"] * 4}, "layer_types: 'mamba' is not modelled"),
        ("Llama", {"rope_scaling": {"factor": -1}}, "rope_scaling.factor: expected"),
        ("Llama", {"is_causal": False}, "is_causal: only causal"),
        ("Qwen2For", {"use_sliding_window": True}, "use_sliding_window: a window"),
        ("Qwen2For", {"head_dim": 64}, "head_dim: vLLM builds Qwen2ForCausalLM with heads of 128"),
        ("GptOss", {"layer_types": ["full_attention"]}, "layer_types: lists 1 layers"),
        ("DeepseekV3F", {"index_topk": 2048}, "index_topk: shapes the cache"),
        ("MistralFor", {"interleaved_sliding_window": [None, 64]}, "interleaved_sliding_window: "),
        ("Mistral3", {"text_config": {"model_type": "qwen2"}}, "text_config.model_type: 'qwen2'"),
        ("Nemotron", {"mtp_hybrid_override_pattern": "M*"}, "mtp_hybrid_override_pattern: only"),
        ("Nemotron", {"hybrid_override_pattern": "M-M*-MX*"}, "hybrid_override_pattern: expected"),
        ("Gemma3ForCond", {"text_config": {}}, "text_config.num_hidden_layers: is missing"),
    ],
)
def test_a_bad_field_is_named_with_its_file(tmp_path, config, change, cause):
    with pytest.raises(InputError) as error:
        read_model(saved(tmp_path, named(config) | change))
    assert str(error.value).startswith(f"{tmp_path / 'config.json'}: {cause}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "line 1, column 1: not valid JSON: it is empty"),
        (b'{"a": [1', "it ends too early"),
        (b'{"a": 1,\n}', "comma"),
        (b"<!DOCTYPE html>", "at '<!DOCTYPE html>'"),
        (b"[]", "expected a JSON object"),
        (gzip.compress(b"{}", mtime=0), "not valid JSON"),
        (b"[" * 100_000, "nested more than 32 deep"),
        (b'{"a":' * 40 + b"1" + b"}" * 40, "nested more than 32 deep"),
        (b'{"a": ' + b"9" * 5000 + b"}", "too many digits"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b" " * (MAX_FILE_BYTES + 1), "larger than 32 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_bad_input(tmp_path, content, cause):
    (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_model(tmp_path)


@pytest.mark.parametrize("name", ["GptOss", "Gemma4", "DeepseekV32", "Nemotron", "Qwen4", "Llama4"])
def test_no_value_of_any_field_crashes_planning(tmp_path, name):
    config, outcomes = named(name), set()
    for key in config:
        for value in (None, 0, 1, -1, 1 << 26, 2.5, float("inf"), "x", True, [], [1], {"a": 1}):
            try:
                outcomes.add(planned(tmp_path, config | {key: value}).architecture)
            except (InputError, Refusal) as error:
                outcomes.add(type(error))
    assert InputError in outcomes
    assert outcomes & set(CONFIGS)
