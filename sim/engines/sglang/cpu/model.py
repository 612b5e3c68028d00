"""The stand-in model: the smallest configuration of a real architecture, and no arithmetic."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch

from sim.caches.groups import Kind
from sim.engines.sglang.cpu import media
from sim.engines.sglang.launch import srt
from sim.engines.sglang.plan import Plan, chunk_of

WIDTH = 8
OTHER_LAYER, FULL_LAYER = 0, 1
"""The first layer has the window or the state, if the model has either."""

Pass = Callable[[Any, torch.Tensor, torch.Tensor], torch.Tensor]
"""It takes a ForwardBatch, its token ids and its positions, and returns the logits."""


def config_of(plan: Plan | None, vocabulary_size: int) -> dict[str, Any]:
    """SGLang chooses its pools by the architecture. Without a plan, this is EAGLE's head."""
    groups = plan.groups if plan else {}
    config: dict[str, Any] = {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 1, "num_key_value_heads": 1}
    config |= {"hidden_size": WIDTH, "head_dim": WIDTH, "vocab_size": vocabulary_size}
    config |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0, "torch_dtype": "bfloat16"}
    if groups and groups[Kind.FULL].mla:
        config |= {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3"}
        config |= dict.fromkeys(("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim"), WIDTH)
        config["v_head_dim"] = WIDTH
    if Kind.SLIDING in groups:
        config |= {"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss"}
        config["layer_types"] = ["sliding_attention", "full_attention"]
        config["sliding_window"] = groups[Kind.SLIDING].window
    if Kind.MAMBA in groups:
        config |= {"architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next"}
        config |= {"full_attention_interval": 2, "mamba_chunk_size": chunk_of(groups[Kind.MAMBA])}
        config |= {"linear_num_key_heads": 1, "linear_num_value_heads": 1}
        config |= {"linear_key_head_dim": WIDTH, "linear_value_head_dim": WIDTH}
    return config


class StandIn(torch.nn.Module):
    """SGLang loads this as the model, and as EAGLE's head."""

    drafting: ClassVar[Pass]
    pad_input_ids = staticmethod(media.pad_input_ids)

    def __init__(self, config: Any, **options: Any) -> None:
        super().__init__()
        self.config = config
        self.serving: Pass | None = None
        """Only the target model has this."""

    def load_weights(self, weights: object) -> None:
        pass

    def get_embed_and_head(self) -> tuple[torch.Tensor, torch.Tensor]:
        return (weights := torch.zeros(self.config.vocab_size, WIDTH)), weights

    def set_embed_and_head(self, embed: object, head: object) -> None:
        pass

    def get_attention_sliding_window_size(self) -> int | None:
        """SGLang's models do not count the query itself."""
        window = getattr(self.config, "sliding_window", None)
        return window - 1 if window else None

    def forward(
        self, input_ids: torch.Tensor, positions: torch.Tensor, forward_batch: Any, **options: Any
    ) -> Any:
        logits = (self.serving or StandIn.drafting)(forward_batch, input_ids, positions)
        hidden = torch.zeros(
            len(input_ids if self.serving else logits), WIDTH, dtype=torch.bfloat16
        )
        output = srt("layers.logits_processor").LogitsProcessorOutput
        return output(next_token_logits=logits, hidden_states=hidden)
