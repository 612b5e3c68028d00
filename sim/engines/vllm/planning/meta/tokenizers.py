"""Do without a model's tokenizer and its processors for media, which do not shape the cache."""

from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from vllm.config.reasoning import ReasoningConfig
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.processing import BaseProcessingInfo
from vllm.tokenizers import registry

from sim.engines.device.patching import override, returning
from sim.engines.vllm.planning.meta.shells import Shell

TOKENS_OF_AN_ITEM = 16
"""So few never make vLLM raise its budget of tokens, or refuse it."""
_their_info = MULTIMODAL_REGISTRY.get_processing_info


class _Info(BaseProcessingInfo):  # type: ignore[misc]
    limits: Any = None
    ctx: Any

    def get_supported_mm_limits(self) -> Any:
        return self.limits or {"image": None}

    def get_mm_max_tokens_per_item(self, seq_len: int, mm_counts: Any) -> dict[str, int]:
        return dict.fromkeys(mm_counts, TOKENS_OF_AN_ITEM)


def stand_in() -> None:
    override(registry, cached_get_tokenizer=returning(Shell()))
    override(ReasoningConfig, initialize_token_ids=returning(None))
    override(
        MULTIMODAL_REGISTRY,
        get_processing_info=_info,
        create_processor=lambda config, *_, **__: SimpleNamespace(info=_info(config)),
    )


def _info(model_config: Any) -> _Info:
    """A model says which media it takes, unless it needs its processor for that too."""
    MULTIMODAL_REGISTRY._get_model_cls(model_config)  # It raises for a model that takes none.
    info = _Info(
        SimpleNamespace(model_config=model_config, get_mm_config=model_config.get_multimodal_config)
    )
    with suppress(Exception):
        info.limits = _their_info(model_config).supported_mm_limits
    return info
