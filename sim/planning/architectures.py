"""The architectures that kvsan knows. Any other is refused, because it may not be dense."""

from dataclasses import dataclass, field, replace

from sim.planning.fields import Json


@dataclass(frozen=True)
class Architecture:
    family: str
    """Names the reader of its layers in `sim.planning.layers`."""
    defaults: Json = field(default_factory=dict)
    """What transformers assumes for a key that the config leaves out."""
    nested: bool = False
    """The language model's fields sit under `text_config`."""
    sinks: bool = False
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


_DENSE = Architecture("dense")
_MISTRAL = Architecture("windowed", {"sliding_window": 4096, "num_key_value_heads": 8})
_QWEN = Architecture("qwen")
_QWEN3 = Architecture("qwen", {"head_dim": 128})
_GEMMA = {"head_dim": 256, "tie_word_embeddings": True}
_GEMMA2 = {
    **_GEMMA,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "sliding_window": 4096,
    "max_position_embeddings": 8192,
}
_GEMMA3 = Architecture(
    "gemma3", {**_GEMMA2, "max_position_embeddings": 131072, "vocab_size": 262208}, float16=False
)
_GEMMA4 = Architecture("gemma4", {**_GEMMA, "global_head_dim": 512, "sliding_window": 512})
_LLAMA4 = Architecture("llama4", {"attention_chunk_size": 8192, "head_dim": 128})
_MLA = Architecture("mla", mtp=True)
_DSA = Architecture("dsa", mtp=True)
_QWEN3_5 = Architecture("qwen3_5", {"head_dim": 256}, mtp=True)
_QSA = Architecture("qsa", {"head_dim": 256}, mtp=True, since="0.33.0")

ARCHITECTURES = {
    "LlamaForCausalLM": Architecture("windowed"),
    "MistralForCausalLM": _MISTRAL,
    "Mistral3ForConditionalGeneration": _nested(_MISTRAL),
    "MixtralForCausalLM": Architecture("dense", {"num_key_value_heads": 8}),
    "PhiForCausalLM": Architecture("dense", gated_mlp=False),
    "Phi3ForCausalLM": _DENSE,
    "PhiMoEForCausalLM": Architecture("dense", {"num_key_value_heads": 8}),
    "GraniteForCausalLM": _DENSE,
    "GraniteMoeForCausalLM": _DENSE,
    "Glm4ForCausalLM": Architecture(
        "dense", {"head_dim": 128, "num_key_value_heads": 2}, float16=False
    ),
    "Glm4MoeForCausalLM": Architecture("dense", {"num_key_value_heads": 8}, mtp=True),
    "Qwen2ForCausalLM": _QWEN,
    "Qwen2MoeForCausalLM": _QWEN,
    "Qwen2VLForConditionalGeneration": _nested(_QWEN),
    "Qwen2_5_VLForConditionalGeneration": _nested(_QWEN),
    "Qwen3ForCausalLM": _QWEN3,
    "Qwen3MoeForCausalLM": _QWEN,
    "Qwen3VLForConditionalGeneration": _nested(_QWEN3),
    "Qwen3VLMoeForConditionalGeneration": _nested(_QWEN),
    "GemmaForCausalLM": Architecture("dense", _GEMMA),
    "Gemma2ForCausalLM": Architecture("alternating", _GEMMA2, float16=False),
    "Gemma3ForCausalLM": _GEMMA3,
    "Gemma3ForConditionalGeneration": _nested(_GEMMA3),
    "Gemma4ForCausalLM": _GEMMA4,
    "Gemma4ForConditionalGeneration": _nested(_GEMMA4),
    "GptOssForCausalLM": Architecture(
        "alternating", {"head_dim": 64, "sliding_window": 128}, sinks=True
    ),
    "Llama4ForCausalLM": _LLAMA4,
    "Llama4ForConditionalGeneration": _nested(_LLAMA4),
    "DeepseekV2ForCausalLM": Architecture("mla"),
    "DeepseekV3ForCausalLM": _MLA,
    "KimiK25ForConditionalGeneration": Architecture("mla", nested=True),
    "Glm4MoeLiteForCausalLM": _MLA,
    "DeepseekV32ForCausalLM": _DSA,
    "GlmMoeDsaForCausalLM": replace(_DSA, fp8_on_blackwell=True),
    "NemotronHForCausalLM": Architecture("nemotron_h", gated_mlp=False, mtp=True),
    "Qwen3NextForCausalLM": Architecture(
        "qwen3_next", {"head_dim": 256, "num_nextn_predict_layers": 1}, mtp=True
    ),
    "Qwen3_5ForConditionalGeneration": _nested(_QWEN3_5),
    "Qwen3_5MoeForConditionalGeneration": _nested(_QWEN3_5),
    "Qwen4ExpForCausalLM": _QSA,
    "Qwen4ExpForConditionalGeneration": _nested(_QSA),
}
