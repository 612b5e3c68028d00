"""Draw what enters a cache key besides tokens, and the calls that empty the caches."""

from sim.config.load import parse
from sim.search.choices import Choices
from sim.search.identities import (
    ONE_IN,
    draw_adapters,
    draw_calls,
    draw_media,
    draw_salts,
    draw_weights,
    give,
)
from sim.search.space import Document, Space
from sim.trace.events import PREFILL


def draw_identities(choose: Choices, space: Space, document: Document, block_size: int) -> None:
    """Add to a case that has its requests. Only the first part decides what the engine needs."""
    choose.part("features")
    has_lora, has_media, has_embeds, sleeps = (choose.odds(1, ONE_IN) for _ in range(4))
    max_loras, longest = choose.between(1, 2), choose.pick((2, block_size, block_size + 2))
    requests, scenario = document["requests"], parse(space.pin(document | {"requests": []}))
    config, is_alone = scenario.config, not scenario.transfer or scenario.transfer.source != PREFILL
    has_lora |= "config.max_loras" in space.pinned
    if has_lora:
        document["config"] |= {"max_loras": max_loras} if max_loras > 1 else {}
        # With adapters, vLLM wants room in the batch for every request's drafts.
        most = config.max_num_batched_tokens // (config.max_drafts + 1)
        document["config"]["max_num_seqs"] = max(1, min(config.max_num_seqs, most))
        draw_adapters(choose.part("traffic adapters"), requests, is_alone)
    if choose.part("traffic salts").odds(ONE_IN // 2 if has_lora else 1, ONE_IN):
        draw_salts(choose, requests)
    if choose.part("traffic weights").odds(1, ONE_IN) and is_alone:
        draw_weights(choose, requests)
    if has_media:
        draw_media(choose.part("traffic media"), requests, longest)
    if has_embeds and not config.lookahead_slots:
        choose.part("traffic embeddings")
        for place, request in enumerate(one for one in requests if "media" not in one):
            give(request, prompt_embeds=choose.odds(2, 3) or not place)
    resets = choose.part("traffic calls").odds(1, ONE_IN)
    if is_alone and (resets or sleeps):
        document["calls"] = draw_calls(choose, requests, resets, sleeps)
