"""Do without a model's tokenizer and its processors for media, which do not shape the cache."""

import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from transformers import AutoTokenizer
from vllm.config.reasoning import ReasoningConfig
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.processing import BaseProcessingInfo
from vllm.tokenizers import registry

from sim.engines.device.patching import override, returning
from sim.engines.planning.meta.shells import Shell

TOKENS_OF_AN_ITEM = 16
"""So few never make vLLM raise its budget of tokens, or refuse it."""
_DISTINCT = re.compile(r'compressed_vocab_size": (\d+)')
_their_info = MULTIMODAL_REGISTRY._create_processing_info


class _Info(BaseProcessingInfo):  # type: ignore[misc]
    limits: Any = None
    ctx: Any

    def get_supported_mm_limits(self) -> Any:
        return self.limits or {"image": None}

    def get_mm_max_tokens_per_item(self, seq_len: int, mm_counts: Any) -> dict[str, int]:
        return dict.fromkeys(mm_counts, TOKENS_OF_AN_ITEM)


class _Tokenizer:
    """A model that hashes n-grams counts its distinct tokens, and holds its config to that."""

    def __init__(self, folder: str, **_: Any) -> None:
        text = Path(folder, "config.json").read_text()
        self._size = int(match[1]) if (match := _DISTINCT.search(text)) else 1
        self.backend_tokenizer = SimpleNamespace(decode=lambda ids, **_: str(ids[0]))

    def __len__(self) -> int:
        return self._size


def stand_in() -> None:
    override(registry, cached_get_tokenizer=returning(Shell()))
    override(import_module("vllm.config.model"), processor_has_attr=returning(False))
    override(AutoTokenizer, from_pretrained=_Tokenizer)
    override(ReasoningConfig, initialize_token_ids=returning(None))
    override(
        MULTIMODAL_REGISTRY,
        get_processing_info=_info,
        _create_processing_info=lambda config, **_: _info(config),
        create_processor=lambda config, *_, **__: SimpleNamespace(info=_info(config)),
    )


def _info(model_config: Any) -> _Info:
    """A model says which media it takes, unless it needs its processor for that too."""
    MULTIMODAL_REGISTRY._get_model_cls(model_config)  # It raises for a model that takes none.
    info = _Info(
        SimpleNamespace(model_config=model_config, get_mm_config=model_config.get_multimodal_config)
    )
    with suppress(Exception):
        info.limits = _their_info(model_config, tokenizer=None).supported_mm_limits
    return info
