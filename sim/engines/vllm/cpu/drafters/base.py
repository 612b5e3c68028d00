"""What the stand-ins for DFlash and for a standalone draft model have in common."""

from typing import Any

import torch

from sim.engines.vllm.cpu.model import HIDDEN_SIZE, EagleHead


class DraftModel(EagleHead):
    """It has the head's one layer, and lays its tokens out in another way."""

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        self.config = vllm_config.speculative_config.draft_model_config.hf_config

    def _attend(self, tokens: int) -> torch.Tensor:
        hidden = torch.zeros(tokens, HIDDEN_SIZE, dtype=torch.bfloat16)
        self.layers[0].run(hidden)
        return hidden
