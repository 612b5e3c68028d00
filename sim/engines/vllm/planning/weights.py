"""Count a model's parameters from its config. Norms, biases and small projections are left out."""

from dataclasses import dataclass

from sim.engines.vllm.planning.architectures import Architecture
from sim.engines.vllm.planning.fields import Fields
from sim.engines.vllm.planning.layers import Attention, Layer, State, depth, nemotron_pattern
from sim.engines.vllm.planning.quantisation import Quantisation

_GATED_QUERIES = ("qwen3_next", "qwen3_5", "qsa")


@dataclass(frozen=True)
class Weights:
    embeddings: int
    """It includes the vision tower. A quantised checkpoint leaves all of these as they are."""
    projections: int
    experts: int

    def bytes_in(self, dtype_bits: float, quantisation: Quantisation, replicas: int = 1) -> int:
        """Data-parallel `replicas` share out the experts, and each holds all the rest."""
        narrow = quantisation.weight_bits or dtype_bits
        spared = quantisation.experts_only and self.experts > 0
        bits = self.embeddings * dtype_bits + self.experts * narrow / replicas
        return int(bits + self.projections * (dtype_bits if spared else narrow)) // 8


def count_weights(
    architecture: Architecture, top: Fields, text: Fields, layers: list[Layer]
) -> Weights:
    hidden = text.size("hidden_size")
    tied = text.switch("tie_word_embeddings", top.switch("tie_word_embeddings"))
    embeddings = text.size("vocab_size", 32000) * hidden * (1 if tied else 2)
    gated = architecture.family in _GATED_QUERIES
    mixers = sum(_mixer(text, layer, gated) for layer in layers)
    dense, experts = _feed_forward(architecture, text)
    return Weights(embeddings + _tower(top.table("vision_config")), mixers + dense, experts)


def _tower(vision: Fields) -> int:
    width = vision.count("embed_dim", "hidden_size", "vt_hidden_size")
    inner = vision.count("intermediate_size", "vt_intermediate_size") or 4 * width
    blocks = vision.count("num_hidden_layers", "depth", "vt_num_hidden_layers")
    return blocks * width * (4 * width + 2 * inner)


def _mixer(text: Fields, layer: Layer, gated: bool) -> int:
    hidden = text.size("hidden_size")
    if isinstance(layer, State):
        return hidden * (3 * layer.channels + layer.key_groups * layer.group_channels)
    heads = text.size("num_attention_heads")
    if layer.mla:
        return _latent_attention(text, layer, heads)
    return hidden * layer.head_size * ((2 + gated) * heads + 2 * layer.kv_heads)


def _latent_attention(text: Fields, layer: Attention, heads: int) -> int:
    hidden, rank = text.size("hidden_size"), text.count("q_lora_rank")
    plain, value = text.size("qk_nope_head_dim", 128), text.size("v_head_dim", 128)
    query_width = heads * (plain + text.size("qk_rope_head_dim"))
    queries = rank * (hidden + query_width) if rank else hidden * query_width
    expansion = text.size("kv_lora_rank") * heads * (plain + value)
    return queries + hidden * layer.head_size + expansion + heads * value * hidden


def _feed_forward(architecture: Architecture, text: Fields) -> tuple[int, int]:
    """Count the parameters outside the routed experts, and those in them."""
    hidden, total = text.size("hidden_size"), depth(text)
    matrices = 3 if architecture.gated_mlp else 2
    width = text.size("intermediate_size", 4 * hidden)
    expert_width = text.count("moe_intermediate_size") or width
    experts = text.count("n_routed_experts", "num_experts", "num_local_experts")
    shared = text.count("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size")
    shared = shared or text.count("n_shared_experts") * expert_width
    step = text.count("interleave_moe_layer_step", "decoder_sparse_step") or 1
    routed = max(total - text.count("first_k_dense_replace"), 0) // step if experts else 0
    plain = total - routed
    if architecture.family == "nemotron_h":
        plain, routed = map(nemotron_pattern(text).count, "-E")
    elif architecture.family == "gemma4":
        plain = total  # its experts come on top of a dense MLP
    elif architecture.family == "llama4":
        shared, width = width, text.size("intermediate_size_mlp", width)
    expert_input = text.count("moe_latent_size") or hidden
    dense = matrices * hidden * (plain * width + routed * shared)
    return dense, matrices * expert_input * routed * experts * expert_width
