"""An embedding says what it was made from: a token's id, and a place in an item of media."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from vllm.multimodal import inputs
from vllm.multimodal.processing import BaseProcessingInfo

from sim.engines.vllm.cpu.identities.numbering import BYTES, Numbering, spread
from sim.engines.vllm.cpu.model import HIDDEN_SIZE
from sim.trace.request import Request

TOKEN, ITEM, OFFSET, WEIGHTS = range(4)
"""These are the numbers of an embedding. The last is the version of the encoder's weights."""
MODALITY = "image"
ITEMS = Numbering(0)
VERSIONS = Numbering(-1)


def embedded(ids: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(spread(ids[:, None]), (0, HIDDEN_SIZE - BYTES))


def encoded(pixels: torch.Tensor, weights: int) -> torch.Tensor:
    """Stand in for the encoder. An item's pixels are its number and its length."""
    item, length = pixels.tolist()
    numbers = torch.zeros(length, HIDDEN_SIZE // BYTES, dtype=torch.int32)
    numbers[:, ITEM], numbers[:, WEIGHTS] = item, VERSIONS.number(weights)
    numbers[:, OFFSET] = torch.arange(length)
    return spread(numbers)


def features(request: Request) -> list[Any]:
    """Return what vLLM's front end makes of a request's media."""

    def feature(start: int, count: int, item: int) -> Any:
        pixels = inputs.MultiModalFieldElem(
            data=torch.tensor([ITEMS.number(item), count]), field=inputs.MultiModalBatchedField()
        )
        return inputs.MultiModalFeatureSpec(
            data=inputs.MultiModalKwargsItem({"pixels": pixels}),
            modality=MODALITY,
            identifier=f"{item:064x}",
            mm_position=inputs.PlaceholderRange(offset=start, length=count),
        )

    return [feature(*span) for span in request.identity.media]


class ProcessingInfo(BaseProcessingInfo):  # type: ignore[misc]
    """vLLM sizes the encoder's budget and cache by this."""

    longest_media: ClassVar[int]
    """It holds for the engine that is starting."""

    def get_supported_mm_limits(self) -> Mapping[str, int | None]:
        return {MODALITY: None}

    def get_mm_max_tokens_per_item(self, *_: Any, **__: Any) -> Mapping[str, int]:
        return {MODALITY: self.longest_media}


class Processor:
    """Requests come with their features, so the engine asks a processor only for its limits."""

    def __init__(self, info: ProcessingInfo, *_: Any, **__: Any) -> None:
        self.info = info
