"""Do without a model's tokenizer and its processors for media, which do not shape the cache."""

from types import SimpleNamespace
from typing import Any

from vllm.config.reasoning import ReasoningConfig
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.tokenizers import registry

from sim.engines.device.patching import override, returning
from sim.engines.vllm.planning.meta.shells import Shell

TOKENS_OF_AN_ITEM = 16
"""So few never make vLLM raise its budget of tokens, or refuse it."""


def stand_in() -> None:
    override(registry, cached_get_tokenizer=returning(Shell()))
    override(ReasoningConfig, initialize_token_ids=returning(None))
    override(MULTIMODAL_REGISTRY, create_processor=_processor)


def _processor(model_config: Any, *_: Any, **__: Any) -> Any:
    """The model itself still says which media it takes."""
    info = MULTIMODAL_REGISTRY.get_processing_info(model_config)
    info.get_mm_max_tokens_per_item = lambda seq_len, mm_counts: dict.fromkeys(
        mm_counts, TOKENS_OF_AN_ITEM
    )
    return SimpleNamespace(info=info)
