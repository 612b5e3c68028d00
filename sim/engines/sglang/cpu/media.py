"""Give SGLang a request's media as a processor would, and see that a pass still has them."""

from collections.abc import Iterator
from inspect import getmodule
from typing import Any

import torch

from sim.engines.sglang.launch import srt
from sim.trace.request import Request

PLACEHOLDER = 0


def processed(request: Request, ids: list[int]) -> Any:
    """Return the processor's output, if there are media, and put their placeholders into `ids`.

    SGLang keys an item by a hash of its features. These hold the item's id, and the tokens that it
    hides, since a scenario tells requests apart by those too.
    """
    if not request.identity.media:
        return None
    kinds: Any = getmodule(srt("managers.scheduler").MultimodalInputs)  # Releases move it.
    items = []
    for first, count, item in request.identity.media:
        feature = torch.tensor([*f"{item:x} ".encode(), *ids[first : first + count]])
        place = [(first, first + count - 1)]
        items.append(
            kinds.MultimodalDataItem(modality=kinds.Modality.IMAGE, offsets=place, feature=feature)
        )
        ids[first : first + count] = [PLACEHOLDER] * count
    return kinds.MultimodalProcessorOutput(mm_items=items, im_token_id=PLACEHOLDER)


def pad_input_ids(input_ids: Any, mm_inputs: Any) -> Any:
    pattern = srt("managers.mm_utils").MultiModalityDataPaddingPatternMultimodalTokens()
    return pattern.pad_input_tokens(input_ids, mm_inputs)


def embedded(request: Request, mm_inputs: Any) -> Iterator[range]:
    """Yield the positions of each of a request's items that a pass is given with its features."""
    items = mm_inputs.mm_items if mm_inputs else ()
    places = {tuple(place) for item in items if item.feature is not None for place in item.offsets}
    for first, count, _ in request.identity.media:
        if (first, first + count - 1) in places:
            yield range(first, first + count)
