"""Make of a request's identity what vLLM's front end would hand to the engine core."""

from typing import Any

import torch

from sim.engines.vllm.cpu.identities import embeddings
from sim.engines.vllm.cpu.identities.lora import Adapters
from sim.engines.vllm.cpu.start import Started
from sim.trace.request import Request


class FrontEnd:
    """It serves one run. What a worker has kept from the last is dropped first."""

    def __init__(self, started: Started) -> None:
        self._core, self._workers, features = started.core, started.workers, started.plan.features
        self.adapters = Adapters(self._core) if features.lora else None
        self._has_encoder = features.longest_media > 0
        if self._has_encoder:
            self._core.reset_encoder_cache()
        self.update_weights(0)

    def inputs(self, request: Request, ids: list[int]) -> dict[str, Any]:
        """Return these arguments of vLLM's `Request`."""
        inputs: dict[str, Any] = {"prompt_token_ids": ids, "cache_salt": request.identity.salt}
        if request.adapter and self.adapters:
            inputs["lora_request"] = self.adapters.request(request.adapter)
        if request.identity.media:
            inputs["mm_features"] = embeddings.features(request)
        if request.prompt_embeds:
            embeds = embeddings.embedded(torch.tensor(ids))
            inputs |= {"prompt_token_ids": None, "prompt_embeds": embeds}
        return inputs

    def update_weights(self, version: int) -> None:
        """Keys and values have their request's version, so only the encoder needs to be told."""
        self.weights = version
        for worker in self._workers if self._has_encoder else ():
            worker.get_model().weights_version = version
