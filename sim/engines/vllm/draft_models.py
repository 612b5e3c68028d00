"""Work out, without importing vLLM, what cannot be checked beside DFlash or a draft model."""

from collections.abc import Iterator

from sim.caches.groups import Kind
from sim.config.schema import Scenario


def beyond_the_draft_model(scenario: Scenario) -> Iterator[str]:
    config = scenario.config
    if not (method := config.other_draft_model):
        return
    if any(group.mla for group in config.groups):
        yield f"{method} beside MLA"
    if any(group.drafter and group.kind != Kind.FULL for group in config.groups):
        yield f"{method} with a cache of its own that is not full attention"
    if any(request.prompt_embeds for request in scenario.requests):
        yield f"{method} beside prompt_embeds"
