"""The architectures that kvsan knows. Any other is unchecked, because it may not be dense."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sim.engines.vllm.planning.fields import Json


@dataclass(frozen=True)
class Architecture:
    family: str
    """Names the reader of its layers in `sim.engines.vllm.planning.layers`."""
    defaults: Json = field(default_factory=dict)
    """What transformers assumes for a key that the config leaves out."""
    nested: bool = False
    """The language model's fields sit under `text_config`."""
    wraps: Mapping[str, "Architecture"] = field(default_factory=dict)
    """By `text_config.model_type`, where the language model is one of several."""
    sinks: bool = False
    reads_head_dim: bool = True
    """Otherwise vLLM divides the hidden size by the heads, whatever the config says."""
    copies_kv_heads: bool = True
    """With more GPUs than KV heads, several hold the same head."""
    gated_mlp: bool = True
    mtp: bool = False
    """vLLM can draft with the checkpoint's own prediction layers."""
    float16: bool = True
    """vLLM lets it run in fp16."""
    fp8_on_blackwell: bool = False
    """There, 0.33.0 takes `--kv-cache-dtype auto` for fp8."""
    since: str = "0.26.0"


def _nested(architecture: Architecture) -> Architecture:
    return replace(architecture, nested=True)


def _kv_heads(architecture: Architecture, default: int) -> Architecture:
    return replace(architecture, defaults={**architecture.defaults, "num_key_value_heads": default})


def _yarn(factor: int, trained: int) -> Json:
    rope = {"rope_type": "yarn", "factor": factor, "original_max_position_embeddings": trained}
    return {"rope_parameters": rope}


_DENSE = Architecture("dense")
_MISTRAL = Architecture("windowed", {"sliding_window": 4096, "num_key_value_heads": 8})
_GROUPED = {"head_dim": 128, "num_key_value_heads": 8}
_MINISTRAL3 = Architecture("windowed", {**_GROUPED, **_yarn(16, 16384)})
_QWEN = Architecture("qwen")
_QWEN2 = replace(_QWEN, reads_head_dim=False)
_QWEN3 = Architecture("qwen", {"head_dim": 128, "num_key_value_heads": 32})
_GEMMA = {"head_dim": 256, "num_key_value_heads": 4, "tie_word_embeddings": True}
_GEMMA2 = {
    **_GEMMA,
    "num_attention_heads": 8,
    "sliding_window": 4096,
    "max_position_embeddings": 8192,
}
_GEMMA3 = Architecture(
    "gemma3", {**_GEMMA2, "max_position_embeddings": 131072, "vocab_size": 262208}, float16=False
)
_GEMMA4 = Architecture("gemma4", {**_GEMMA, "global_head_dim": 512, "sliding_window": 512})
_LLAMA4 = Architecture("llama4", {**_GROUPED, "attention_chunk_size": 8192})
_MLA = Architecture("mla", mtp=True)
_DSA = Architecture("dsa", mtp=True)
_QWEN3_5 = Architecture("qwen3_5", {"head_dim": 256, "num_key_value_heads": 4}, mtp=True)
_QWEN3_5_MOE = _kv_heads(_QWEN3_5, 2)
_QSA = Architecture("qsa", _QWEN3_5_MOE.defaults, mtp=True, since="0.33.0")

ARCHITECTURES = {
    "LlamaForCausalLM": Architecture("windowed"),
    "MistralForCausalLM": _MISTRAL,
    "Ministral3ForCausalLM": _MINISTRAL3,
    "Mistral3ForConditionalGeneration": replace(
        _nested(_MISTRAL), wraps={"mistral": _nested(_MISTRAL), "ministral3": _nested(_MINISTRAL3)}
    ),
    "MixtralForCausalLM": _kv_heads(_DENSE, 8),
    "MiniMaxM2ForCausalLM": Architecture("dense", _GROUPED),
    "PhiForCausalLM": Architecture("dense", gated_mlp=False),
    "Phi3ForCausalLM": _DENSE,
    "PhiMoEForCausalLM": _kv_heads(_DENSE, 8),
    "GraniteForCausalLM": _DENSE,
    "GraniteMoeForCausalLM": replace(_DENSE, reads_head_dim=False),
    "Glm4ForCausalLM": Architecture(
        "dense", {"head_dim": 128, "num_key_value_heads": 2}, float16=False
    ),
    "Glm4MoeForCausalLM": Architecture("dense", {"num_key_value_heads": 8}, mtp=True),
    "Qwen2ForCausalLM": _kv_heads(_QWEN2, 32),
    "Qwen2MoeForCausalLM": _kv_heads(_QWEN2, 16),
    "Qwen2VLForConditionalGeneration": _nested(_kv_heads(_QWEN2, 8)),
    "Qwen2_5_VLForConditionalGeneration": _nested(_kv_heads(_QWEN2, 8)),
    "Qwen3ForCausalLM": _QWEN3,
    "Qwen3MoeForCausalLM": _kv_heads(_QWEN, 4),
    "Qwen3VLForConditionalGeneration": _nested(replace(_QWEN3, family="dense")),
    "Qwen3VLMoeForConditionalGeneration": _nested(_kv_heads(_DENSE, 16)),
    "GemmaForCausalLM": _kv_heads(Architecture("dense", _GEMMA), 16),
    "Gemma2ForCausalLM": Architecture("alternating", _GEMMA2, float16=False),
    "Gemma3ForCausalLM": _GEMMA3,
    "Gemma3ForConditionalGeneration": _nested(_GEMMA3),
    "Gemma4ForCausalLM": _GEMMA4,
    "Gemma4ForConditionalGeneration": _nested(_GEMMA4),
    "GptOssForCausalLM": Architecture(
        "alternating",
        {"head_dim": 64, "num_key_value_heads": 8, "sliding_window": 128, **_yarn(32, 4096)},
        sinks=True,
        copies_kv_heads=False,
    ),
    "Llama4ForCausalLM": _LLAMA4,
    "Llama4ForConditionalGeneration": _nested(_LLAMA4),
    "DeepseekV2ForCausalLM": Architecture("mla"),
    "DeepseekV3ForCausalLM": _MLA,
    "KimiK25ForConditionalGeneration": Architecture("mla", nested=True),
    "Glm4MoeLiteForCausalLM": _MLA,
    "DeepseekV32ForCausalLM": _DSA,
    "GlmMoeDsaForCausalLM": replace(_DSA, fp8_on_blackwell=True),
    "NemotronHForCausalLM": Architecture(
        "nemotron_h", {"num_key_value_heads": 8}, gated_mlp=False, mtp=True
    ),
    "Qwen3NextForCausalLM": Architecture(
        "qwen3_next", {**_QWEN3_5_MOE.defaults, "num_nextn_predict_layers": 1}, mtp=True
    ),
    "Qwen3_5ForCausalLM": replace(_QWEN3_5, since="0.27.0"),
    "Qwen3_5MoeForCausalLM": replace(_QWEN3_5_MOE, since="0.27.0"),
    "Qwen3_5ForConditionalGeneration": _nested(_QWEN3_5),
    "Qwen3_5MoeForConditionalGeneration": _nested(_QWEN3_5_MOE),
    "Qwen4ExpForCausalLM": _QSA,
    "Qwen4ExpForConditionalGeneration": _nested(_QSA),
}
