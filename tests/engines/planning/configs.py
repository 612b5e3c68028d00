"""These made-up model configs are a few layers deep."""

import json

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


def flat(model_type, **fields):
    return {"model_type": model_type, **BASE, **fields}


_CONFIGS = {
    "LlamaForCausalLM": flat("llama"),
    "GptOssForCausalLM": flat(
        "gpt_oss", head_dim=64, sliding_window=128, swiglu_limit=7.0, rope_scaling=YARN, **EXPERTS
    ),
    "DeepseekV3ForCausalLM": flat("deepseek_v3", **MLA),
    "DeepseekV32ForCausalLM": flat("deepseek_v32", **DSA),
    "Qwen3NextForCausalLM": flat("qwen3_next", **LINEAR_MOE),
    "Qwen4ExpForCausalLM": flat("qwen4_exp_text", **QSA),
}
CONFIGS = {name: {"architectures": [name], **config} for name, config in _CONFIGS.items()}


def named(start):
    """The first config whose architecture begins so."""
    return next(config for name, config in CONFIGS.items() if name.startswith(start))


def saved(folder, config, **side_files):
    folder.mkdir(exist_ok=True)
    for name, content in {"config": config, **side_files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
