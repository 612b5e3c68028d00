"""Figures that vLLM's own planner gave for these configs, or that follow by hand."""

import subprocess
import sys
from dataclasses import fields
from random import Random

import pytest
from sim.engines.vllm.planning.architectures import ARCHITECTURES
from sim.engines.vllm.planning.options import OPTIONS
from sim.engines.vllm.planning.versions import AMENDED, VERSIONS

from sim.config.devices import DEVICES
from sim.config.schema import Config
from sim.engines.vllm.planning.plan import parse_flags, plan, read_model
from sim.errors import CannotCheck, InputError, Refusal
from tests.engines.vllm.planning.comparison import random_flags
from tests.engines.vllm.planning.configs import CONFIGS, named, planned, saved
from tests.support import ROOT

MIXED = "--kv-cache-dtype fp8 --kv-cache-dtype-skip-layers sliding_window"
FIVE_DRAFTS = "--spec-method mtp --spec-tokens 5"
NO_CACHE = "--no-enable-prefix-caching"


def shape(made):
    return [(group.kind, group.layers, group.dtype, group.block_size) for group in made.groups]


@pytest.mark.parametrize("version", VERSIONS)
def test_skipping_the_window_mixes_formats_in_one_pool(tmp_path, version):
    made = planned(tmp_path, "GptOss", f"{MIXED} --attention-backend FLASHINFER", "b200", version)
    assert shape(made) == [("sliding", 2, "bf16", 16), ("full", 2, "fp8", 32)]
    assert [group.page_bytes for group in made.groups] == [2 * 16 * 512] * 2
    assert (made.formats_share_bytes, made.refusal) == (True, None)
    assert [(each.name, each.loads, each.loads_known) for each in made.backends] == [
        ("flashinfer", "page", True)
    ]


def test_formats_inside_one_group_share_no_bytes(tmp_path):
    made = planned(tmp_path, "Llama", "--kv-cache-dtype fp8 --kv-cache-dtype-skip-layers 0")
    assert shape(made) == [("full", 4, "fp8", 32)]
    assert (made.groups[0].layer_dtypes, made.formats_share_bytes) == ({"bf16": 1, "fp8": 3}, False)
    unified = planned(tmp_path, "GptOss", f"{MIXED} --disable-hybrid-kv-cache-manager")
    assert (len(unified.groups), unified.formats_share_bytes) == (1, False)
    assert not planned(tmp_path, "GptOss", "--kv-cache-dtype fp8").formats_share_bytes


@pytest.mark.parametrize(
    ("config", "flags", "gpu", "version", "block_size", "least"),
    [
        ("Qwen3Next", NO_CACHE, "h100", "0.33.0", 544, 544),
        ("Qwen3Next", "", "h100", "0.26.0", 544, 544),
        ("Qwen3Next", "", "a100", "0.33.0", 544, 544),
        ("Qwen3Next", "--gdn-prefill-backend triton", "h100", "0.33.0", 544, 544),
        ("Qwen3Next", "", "h100", "0.33.0", 576, 544),
        ("Qwen3Next", f"{NO_CACHE} --kv-cache-dtype fp8", "h100", "0.33.0", 1072, 1072),
        ("Qwen4", f"{FIVE_DRAFTS} {NO_CACHE}", "h100", "0.33.0", 1616, 1616),
        ("Qwen4", FIVE_DRAFTS, "h100", "0.33.0", 1664, 1616),
        ("Qwen4", f"{FIVE_DRAFTS} --mamba-ssm-cache-dtype bfloat16", "a100", "0.33.0", 848, 848),
    ],
)
def test_an_attention_page_holds_one_state(
    tmp_path, config, flags, gpu, version, block_size, least
):
    made = planned(tmp_path, config, flags, gpu, version)
    assert (made.groups[-1].block_size, made.state_block_size) == (block_size, least)
    assert any(f"stays {least}" in note for note in made.notes) == (block_size != least)
    assert made.refusal is None


def test_qsa_has_a_ring_that_is_left_unsized(tmp_path):
    made = planned(tmp_path, "Qwen4ExpForCond", f"{FIVE_DRAFTS} -ac.indexer_kv_dtype fp8")
    ring, full = made.groups[-2:]
    assert (ring.kind, ring.compress_ratio, ring.block_size, ring.layers) == ("ring", 4, None, 3)
    assert (full.layers, full.draft_layers, full.indexer, made.indexer_dtype) == (3, 1, True, "fp8")
    assert full.page_bytes == 3 * 1664 * (2048 + 128 // 4)
    assert [(group.layers, group.dtype) for group in made.groups[:-2]] == [
        (3, "fp32"),
        (3, "fp32"),
        (1, "bf16"),
    ]


def test_uneven_kinds_are_split_by_the_smallest(tmp_path):
    config = named("Gemma3ForCausal") | {"num_hidden_layers": 62}
    assert [group.layers for group in planned(tmp_path, config).groups] == [9, 9, 9, 9, 8, 8, 10]


def test_a_smaller_page_takes_more_tokens(tmp_path):
    made = planned(tmp_path, "Gemma4ForCond")
    assert shape(made) == [*[("sliding", 2, "bf16", 16)] * 2, ("full", 2, "bf16", 32)]
    assert [(group.kv_heads, group.head_size) for group in made.groups[1:]] == [(8, 256), (2, 512)]


def test_mla_is_one_latent_a_token_on_every_rank(tmp_path):
    made = planned(tmp_path, "DeepseekV32", "-tp 4 --kv-cache-dtype fp8")
    (group,) = made.groups
    assert (group.mla, group.indexer, group.layers, group.kv_heads) == (True, True, 4, 1)
    assert (group.backend, group.page_bytes) == ("flashmla-sparse", 4 * 64 * (656 + 132))


@pytest.mark.parametrize(
    ("gpu", "flags", "backend", "dtype", "block_size"),
    [
        ("a100", "--kv-cache-dtype fp8", "flashinfer", "fp8", 16),
        ("h200", "--kv-cache-dtype fp8_e5m2", "flashinfer", "fp8_e5m2", 16),
        ("b200", "--kv-cache-dtype nvfp4", "flashinfer", "nvfp4", 16),
        ("mi300", "--kv-cache-dtype fp8", "rocm-attn", "fp8_e4m3fnuz", 16),
        ("ascend", "--kv-cache-dtype int8", "ascend", "int8", 128),
        ("h100", "--dtype float32", "triton", "fp32", 16),
    ],
)
def test_the_device_decides_backend_and_format(tmp_path, gpu, flags, backend, dtype, block_size):
    (group,) = planned(tmp_path, "Llama", flags, gpu).groups
    assert (group.backend, group.dtype, group.block_size) == (backend, dtype, block_size)


def test_a_fixed_kernel_fault_is_a_note_and_an_open_one_is_a_fault(tmp_path):
    fixed = planned(tmp_path, "GemmaFor", "", "b200")
    assert (fixed.groups[0].kernel_block_size, fixed.refusal) == (16, None)
    assert any("#1993" in note and "not in this release" in note for note in fixed.notes)
    for version, reported in (("0.27.0", True), ("0.33.0", False)):
        made = planned(tmp_path, "Llama", "--block-size 256", "b200", version)
        assert any("#4347" in entry for entry in made.kernel_faults) == reported


@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        ("Llama", "--calculate-kv-scales", "has no --calculate-kv-scales"),
        ("Llama", "--kv-cache-dtype float16", "float16 differs from the model's bf16"),
        ("Llama", "--block-size 24", "cannot serve --block-size 24, only multiples of 16"),
        ("Llama", "--attention-backend CUTLASS_MLA", "does not run on h100"),
        ("Llama", "--max-model-len 40k", "40,000 is above the 32,768"),
        ("Llama", "--num-gpu-blocks-override 2048", "needs 2,048 blocks, and the pool has 2,047"),
        ("Llama", "--max-num-seqs 64 --max-num-batched-tokens 32", "32 is below --max-num-seqs 64"),
        ("Llama", "--spec-method mtp --spec-tokens 1", "needs prediction layers"),
        ("DeepseekV3F", "--attention-backend FLASH_ATTN", "does not serve MLA"),
        ("DeepseekV32", "-ac.indexer_kv_dtype bf16", "this indexer takes fp8"),
        ("DeepseekV32", "--dtype half --kv-cache-dtype fp8", "SM90 needs --dtype bfloat16"),
        ("Nemotron", "--disable-hybrid-kv-cache-manager", "cannot share one table"),
    ],
)
def test_a_refusal_comes_with_the_layout(tmp_path, config, flags, cause):
    made = planned(tmp_path, config, flags)
    assert cause in made.refusal
    assert made.groups


def test_the_device_and_the_weights_rule_out_formats(tmp_path):
    assert "TRITON_MLA" in planned(tmp_path, "DeepseekV3F", "--kv-cache-dtype fp8", "a100").refusal
    config = named("GptOss") | {"quantization_config": {"quant_method": "mxfp4"}}
    assert "mxfp4 weights do not run in fp16" in planned(tmp_path, config, "--dtype half").refusal


def test_the_older_releases_check_align_mode_without_mamba_layers(tmp_path):
    case = tmp_path, "Gemma3ForCond", "--mamba-cache-mode align", "h100"
    assert "would split this model's images" in planned(*case, "0.26.0").refusal
    assert planned(*case, "0.33.0").refusal is None


def test_without_a_layout_the_refusal_is_raised(tmp_path):
    with pytest.raises(Refusal, match="3 does not divide the 8 attention heads"):
        planned(tmp_path, "Llama", "-tp 3")
    with pytest.raises(Refusal, match="4 does not divide the 2 KV heads"):
        planned(tmp_path, "GptOss", "-tp 4")
    with pytest.raises(Refusal, match=r"0\.27\.0 has no Qwen4Exp"):
        planned(tmp_path, "Qwen4", version="0.27.0")


def test_scales_are_calibrated_only_where_vllm_would(tmp_path):
    def source(config, flags):
        return planned(tmp_path, config, flags, version="0.26.0").scale_source

    flags = "--kv-cache-dtype fp8 --calculate-kv-scales"
    assert (source("Llama", flags), source("DeepseekV3F", flags)) == ("calibrated", "calibrated")
    assert (source("Qwen3Next", flags), source("Llama", "--calculate-kv-scales")) == (
        "default",
    ) * 2


def test_the_pool_is_what_the_weights_leave(tmp_path):
    made = planned(tmp_path, "Llama", "--gpu-memory-utilization 0.5")
    parameters = 2 * 4096 * 1024 + 4 * 1024 * (2 * 1024 + 2 * 256 + 3 * 2048)
    free = DEVICES["h100"].memory_bytes // 2 - 2 * parameters - (4 << 30)
    assert (made.num_blocks, made.pool_source) == (free // (16 * 4096), "estimate")
    assert made.token_capacity == made.num_blocks * 16
    assert any("estimate" in note for note in made.notes)
    staged = planned(tmp_path, "Llama", "-pp 3 --kv-cache-memory-bytes 1G")
    assert staged.num_blocks == (1 << 30) // (2 * 16 * 1024)


def test_a_shortage_is_certain_only_beyond_the_estimates_doubt(tmp_path):
    huge = planned(tmp_path, named("DeepseekV3F") | {"n_routed_experts": 100_000})
    assert (huge.refusal, huge.pool_source, huge.num_blocks) == (None, "minimum", 2049)
    assert huge.shortage.certain
    long = named("Llama") | {"max_position_embeddings": 1 << 24}
    tight = planned(tmp_path, long, "--gpu-memory-utilization 0.1")
    assert (tight.refusal, tight.pool_source) == (None, "estimate")
    assert tight.shortage.certain
    assert not planned(tmp_path, "Llama", "--gpu-memory-utilization 0.052").shortage.certain


def test_the_longest_context_is_fitted_on_request(tmp_path):
    made = planned(tmp_path, "Llama", "--max-model-len auto --num-gpu-blocks-override 101")
    assert (made.config["max_model_len"], made.refusal) == (1600, None)


def test_a_longer_context_needs_an_override(tmp_path):
    for flags in (
        "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve",
        "--hf-overrides.max_position_embeddings 65536",
        """--hf-overrides '{"rope_scaling": {"rope_type": "linear", "factor": 2}}'""",
    ):
        made = planned(tmp_path, "Llama", f"{flags} --max-model-len 64K")
        assert (made.config["max_model_len"], made.refusal) == (65536, None)


def test_the_scheduler_starts_from_the_defaults_of_vllm_serve(tmp_path):
    def settings(*case):
        config = planned(tmp_path, *case).config
        return [
            config[key] for key in ("max_num_batched_tokens", "prefix_caching", "async_scheduling")
        ]

    ngram = "--spec-method ngram --spec-tokens 2"
    assert settings("Qwen3Next", ngram, "b200", "0.33.0") == [16384, True, True]
    assert settings("Qwen3Next", ngram, "b200", "0.26.0") == [8192, False, False]
    assert settings("Llama", "", "a100", "0.27.0") == [2048, True, True]
    keys = set(planned(tmp_path, "Llama", ngram).config)
    assert keys <= {field.name for field in fields(Config)} - {"groups", "num_blocks"}


def test_only_a_known_release_is_planned(tmp_path):
    known = ("0.26", "v0.27.1", "0.33.0+cu129")
    assert tuple(planned(tmp_path, "Llama", version=each).release for each in known) == VERSIONS
    for version in ("0.25.9", "v0.30.1rc1", "0.33.1", "0.36.0", "latest"):
        with pytest.raises(CannotCheck, match="does not know how that release"):
            planned(tmp_path, "Llama", version=version)
    with pytest.raises(InputError, match="did you mean 'h100'"):
        planned(tmp_path, "Llama", gpu="h10")


def test_0_35_has_wider_blocks_and_flashinfer_for_images(tmp_path):
    def group(config, version):
        made = planned(tmp_path, config, version=version)
        return made.groups[0].backend, made.groups[0].block_size

    assert (group("Llama", "0.33"), group("Llama", "0.35")) == (
        ("flash-attn", 16),
        ("flash-attn", 64),
    )
    assert [group("Gemma3ForCond", each)[0] for each in ("0.33", "0.35")] == [
        "triton",
        "flashinfer",
    ]
    made = planned(tmp_path, "Qwen3Next", "--mamba-cache-mode align", version="0.35.0")
    assert made.refusal.startswith("vLLM 0.35.0 has no --mamba-cache-mode")
    whole = planned(tmp_path, "Qwen3Next", "--no-enable-chunked-prefill", version="0.35.0")
    assert (whole.refusal, any("79.6 GiB of the h100" in note for note in whole.notes)) == (
        None,
        True,
    )


def test_the_shortest_stated_context_counts(tmp_path):
    made = planned(tmp_path, named("Llama") | {"max_sequence_length": 2048})
    assert made.config["max_model_len"] == 2048


def test_any_flags_give_a_sound_plan_or_a_refusal(tmp_path):
    random, sound = Random(0), 0
    models = [read_model(saved(tmp_path / name, config)) for name, config in CONFIGS.items()]
    for model in models * 25:
        flags = parse_flags([random_flags(random, model)])
        try:
            made = plan(
                model, flags, random.choice(list(DEVICES)), random.choice([*VERSIONS, AMENDED])
            )
        except Refusal:
            continue
        paged = [group for group in made.groups if group.kind != "ring"]
        assert sum(group.layers - group.draft_layers for group in paged) == len(model.layers)
        assert all(group.block_size % group.kernel_block_size == 0 for group in paged)
        assert made.block_bytes == max(group.page_bytes for group in paged)
        sound += made.refusal is None
    assert sound > 400


def test_planning_imports_nothing_heavy(tmp_path):
    script = (
        "import sys; from sim.engines.vllm.planning.plan import plan, read_model;"
        "plan(read_model(sys.argv[1]));"
        "print({'torch', 'transformers', 'vllm', 'huggingface_hub'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, saved(tmp_path, named("Llama"))]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "set()\n"


def test_every_architecture_and_flag_is_tested_and_documented():
    manual = (ROOT / "docs/planning.md").read_text()
    assert set(CONFIGS) == set(ARCHITECTURES)
    stems = [name.split("For")[0] for name in ARCHITECTURES]
    names = [flag.rpartition(".")[2] for flag in OPTIONS]
    assert [word for word in stems + names if f"`{word}`" not in manual] == []


@pytest.mark.parametrize("version", VERSIONS)
def test_a_prefill_threshold_above_the_context_is_refused_after_0_26(tmp_path, version):
    flags = parse_flags(["--max-model-len 1K --long-prefill-token-threshold 2000"])
    made = plan(read_model(saved(tmp_path, named("Llama"))), flags, "h100", version)
    assert ("is above max_model_len" in (made.refusal or "")) == (version != "0.26.0")
