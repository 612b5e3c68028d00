"""Made-up model configs, a few layers deep: one for every architecture that kvsan knows."""

import json
import os
from pathlib import Path

from sim.engines.vllm.planning.plan import parse_flags, plan, read_model

BASE = {
    "hidden_size": 1024,
    "intermediate_size": 2048,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "max_position_embeddings": 32768,
    "vocab_size": 4096,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "torch_dtype": "bfloat16",
}
EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
QWEN_EXPERTS |= {"norm_topk_prob": True}
ROUTED = {
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
    "first_k_dense_replace": 1,
    "n_group": 1,
    "topk_group": 1,
    "num_nextn_predict_layers": 1,
}
MLA = {
    **ROUTED,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "kv_lora_rank": 512,
    "q_lora_rank": 256,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
}
DSA = {**MLA, "index_head_dim": 128, "index_n_heads": 32, "index_topk": 2048}
LINEAR = {
    "num_hidden_layers": 8,
    "head_dim": 256,
    "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}
LINEAR_MOE = {**LINEAR, **QWEN_EXPERTS, "shared_expert_intermediate_size": 256}
MROPE = {
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e6,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
        "mrope_interleaved": True,
    }
}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 4096}
YARN |= {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}
QWEN3_5 = {**MROPE, "mamba_ssm_dtype": "float32", "mtp_num_hidden_layers": 1}
QSA = {
    **LINEAR_MOE,
    **QWEN3_5,
    "linear_num_value_heads": 48,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 2,
    "indexer_budget": 2048,
    "indexer_compress_ratio": 4,
    "indexer_head_dim": 128,
    "indexer_kv_heads": 1,
    "indexer_n_heads": 4,
    "output_gate_type": "sigmoid",
    "hc_count": 4,
    "hc_lowrank": 64,
    "ngram_size": 3,
    "ngram_vocab_size_base": 1000,
    "ple_conv_kernel_size": 4,
    "ple_embed_dim": 1024,
    "ple_layer_ids": [2],
}
GEMMA3 = {"num_hidden_layers": 14, "head_dim": 128, "sliding_window": 512}
GEMMA4 = {
    "num_hidden_layers": 6,
    "num_key_value_heads": 8,
    "num_attention_heads": 16,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
    "head_dim": 256,
    "global_head_dim": 512,
    "num_global_key_value_heads": 2,
    "attention_k_eq_v": True,
    "sliding_window": 1024,
    "hidden_size_per_layer_input": 0,
}
LLAMA4 = {
    **EXPERTS,
    "num_experts_per_tok": 1,
    "head_dim": 128,
    "intermediate_size_mlp": 2048,
    "attention_chunk_size": 2048,
    "no_rope_layers": [],
}
NEMOTRON = {
    "num_hidden_layers": 8,
    "hybrid_override_pattern": "M-M*-MM*",
    "attention_head_dim": 128,
    "mamba_num_heads": 32,
    "mamba_head_dim": 64,
    "ssm_state_size": 128,
    "n_groups": 4,
    "conv_kernel": 4,
    "chunk_size": 128,
}
TOWER = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1}
TOWER |= {"num_attention_heads": 8, "depth": 1, "num_heads": 8, "deepstack_visual_indexes": []}


def flat(model_type, **fields):
    return {"model_type": model_type, **BASE, **fields}


def nested(model_type, text_type=None, **fields):
    text = flat(text_type or f"{model_type}_text", **fields)
    return {"model_type": model_type, "text_config": text, "vision_config": TOWER}


_CONFIGS = {
    "LlamaForCausalLM": flat("llama"),
    "MistralForCausalLM": flat("mistral"),
    "Ministral3ForCausalLM": flat("ministral3"),
    "Mistral3ForConditionalGeneration": nested("mistral3", "mistral", sliding_window=None),
    "MixtralForCausalLM": flat("mixtral", **EXPERTS),
    "MiniMaxM2ForCausalLM": flat("minimax_m2", **EXPERTS, rotary_dim=64, scoring_func="sigmoid"),
    "PhiForCausalLM": flat("phi", num_key_value_heads=8),
    "Phi3ForCausalLM": flat("phi3", sliding_window=2047, hidden_size=768),
    "PhiMoEForCausalLM": flat("phimoe", **EXPERTS),
    "GraniteForCausalLM": flat("granite"),
    "GraniteMoeForCausalLM": flat("granitemoe", **EXPERTS),
    "Glm4ForCausalLM": flat("glm4"),
    "Glm4MoeForCausalLM": flat("glm4_moe", head_dim=128, **ROUTED),
    "Qwen2ForCausalLM": flat("qwen2", sliding_window=4096, use_sliding_window=False),
    "Qwen2MoeForCausalLM": flat("qwen2_moe", shared_expert_intermediate_size=256, **QWEN_EXPERTS),
    "Qwen2VLForConditionalGeneration": flat("qwen2_vl", vision_config={"depth": 1}),
    "Qwen2_5_VLForConditionalGeneration": flat("qwen2_5_vl", vision_config={"depth": 1}),
    "Qwen3ForCausalLM": flat("qwen3", hidden_size=512),
    "Qwen3MoeForCausalLM": flat("qwen3_moe", **QWEN_EXPERTS),
    "Qwen3VLForConditionalGeneration": nested("qwen3_vl"),
    "Qwen3VLMoeForConditionalGeneration": nested("qwen3_vl_moe", **QWEN_EXPERTS),
    "GemmaForCausalLM": flat("gemma"),
    "Gemma2ForCausalLM": flat("gemma2", attn_logit_softcapping=50.0),
    "Gemma3ForCausalLM": flat("gemma3_text", **GEMMA3 | {"head_dim": 256}),
    "Gemma3ForConditionalGeneration": nested("gemma3", **GEMMA3),
    "Gemma4ForCausalLM": flat("gemma4_text", **GEMMA4, num_kv_shared_layers=2),
    "Gemma4ForConditionalGeneration": nested(
        "gemma4", **GEMMA4, use_bidirectional_attention="vision"
    ),
    "GptOssForCausalLM": flat(
        "gpt_oss", head_dim=64, sliding_window=128, swiglu_limit=7.0, rope_scaling=YARN, **EXPERTS
    ),
    "Llama4ForCausalLM": flat("llama4_text", **LLAMA4),
    "Llama4ForConditionalGeneration": nested("llama4", **LLAMA4),
    "DeepseekV2ForCausalLM": flat("deepseek_v2", **MLA),
    "DeepseekV3ForCausalLM": flat("deepseek_v3", **MLA),
    "KimiK25ForConditionalGeneration": nested("kimi_k25", "kimi_k2", **MLA),
    "Glm4MoeLiteForCausalLM": flat("glm4_moe_lite", **MLA),
    "DeepseekV32ForCausalLM": flat("deepseek_v32", **DSA),
    "GlmMoeDsaForCausalLM": flat("glm_moe_dsa", **DSA, index_topk_freq=2),
    "NemotronHForCausalLM": flat("nemotron_h", **NEMOTRON),
    "Qwen3NextForCausalLM": flat("qwen3_next", **LINEAR_MOE),
    "Qwen3_5ForCausalLM": flat("qwen3_5_text", **LINEAR, **QWEN3_5),
    "Qwen3_5MoeForCausalLM": flat("qwen3_5_moe_text", **LINEAR_MOE, **QWEN3_5),
    "Qwen3_5ForConditionalGeneration": nested("qwen3_5", **LINEAR, **QWEN3_5),
    "Qwen3_5MoeForConditionalGeneration": nested("qwen3_5_moe", **LINEAR_MOE, **QWEN3_5),
    "Qwen4ExpForCausalLM": flat("qwen4_exp_text", **QSA),
    "Qwen4ExpForConditionalGeneration": nested("qwen4_exp", **QSA),
}
CONFIGS = {name: {"architectures": [name], **config} for name, config in _CONFIGS.items()}


def named(start):
    """The first config whose architecture begins so."""
    return next(config for name, config in CONFIGS.items() if name.startswith(start))


def published():
    """The real configs in the folder that KVSAN_MODELS names, if any."""
    folder = os.environ.get("KVSAN_MODELS")
    return {path.stem: path for path in sorted(Path(folder).glob("*.json"))} if folder else {}


def saved(folder, config, **side_files):
    folder.mkdir(exist_ok=True)
    for name, content in {"config": config, **side_files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def planned(folder, config, flags="", gpu="h100", version="0.33.0"):
    """`config` is one, or the start of an architecture's name."""
    model = read_model(saved(folder, named(config) if isinstance(config, str) else config))
    return plan(model, parse_flags([flags]), gpu, version)
