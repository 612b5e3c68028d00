"""Work out how much room a request needs alone. vLLM does not start with less."""

from contextlib import suppress
from dataclasses import replace

from sim.caches.groups import Group
from sim.config.load import parse
from sim.config.rules import BadValue
from sim.config.schema import Scenario
from sim.engines.layout import resolve
from sim.engines.layout.capacity import blocks_needed
from sim.errors import Refusal
from sim.search.designs import checks_capacity, without_capacity_check
from sim.search.space import Document


def groups_of(scenario: Scenario) -> tuple[Group, ...]:
    """Resolve the groups, whatever the size of the pool. It may raise `Refusal`."""
    if checks_capacity(scenario.design):
        scenario = replace(scenario, design=without_capacity_check(scenario.design))
    return resolve(scenario).groups


def needs_of(document: Document) -> list[int]:
    """Return the blocks that each request needs, or nothing if the scenario cannot start."""
    with suppress(BadValue):
        return _needs(parse({**document, "requests": []}), document["requests"])
    return []


def _needs(scenario: Scenario, requests: list[Document]) -> list[int]:
    with suppress(Refusal):
        groups = groups_of(scenario)
        return [blocks_needed(groups, scenario.config, end_of(one)) for one in requests]
    return []


def has_room(document: Document) -> bool:
    """Say whether the pool and the batch hold each request alone. If not, any design stalls."""
    try:
        scenario = parse({**document, "requests": []})
    except BadValue:
        return True  # Its run names what is wrong with it.
    config, row = scenario.config, 1 + scenario.config.max_drafts
    if not config.chunked_prefill:
        row = max([row, *(end_of(one) - 1 for one in document["requests"])])
    fits = config.num_blocks > max(_needs(scenario, document["requests"]), default=0)
    fits |= checks_capacity(scenario.design)  # Such a design has vouched for its pool.
    return fits and config.max_num_batched_tokens >= min(row, config.max_model_len)


def prompt_length(request: Document) -> int:
    return sum(count for _, count in request["prompt"])


def end_of(request: Document) -> int:
    return prompt_length(request) + int(request["max_tokens"])
