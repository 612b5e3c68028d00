"""Work out how much room a request needs alone. vLLM does not start with less."""

from contextlib import suppress
from dataclasses import replace

from sim.caches.groups import Group
from sim.config.design import Design
from sim.config.load import parse
from sim.config.rules import BadValue
from sim.config.schema import Scenario
from sim.engines.layout import resolve
from sim.engines.layout.capacity import blocks_needed
from sim.errors import Refusal
from sim.search.space import Document


def checks_capacity(scenario: Scenario) -> bool:
    """Say whether the design refuses to start with a pool that it takes to be too small."""
    return scenario.design.capacity != Design.capacity


def groups_of(scenario: Scenario) -> tuple[Group, ...]:
    """Resolve the groups, whatever the size of the pool. It may raise `Refusal`."""
    if checks_capacity(scenario):
        scenario = replace(scenario, design=replace(scenario.design, capacity=Design.capacity))
    return resolve(scenario).groups


def needs_of(document: Document) -> list[int]:
    """Return the blocks that each request needs, or nothing if the scenario cannot start."""
    with suppress(BadValue, Refusal):
        scenario = parse({**document, "requests": []})
        groups = groups_of(scenario)
        return [blocks_needed(groups, scenario.config, end_of(one)) for one in document["requests"]]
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
    fits = config.num_blocks > max(needs_of(document), default=0)
    fits |= checks_capacity(scenario)  # Such a design has vouched for its pool.
    return fits and config.max_num_batched_tokens >= min(row, config.max_model_len)


def prompt_length(request: Document) -> int:
    return sum(count for _, count in request["prompt"])


def end_of(request: Document) -> int:
    return prompt_length(request) + int(request["max_tokens"])


def cut(prompt: list[list[int]], length: int) -> list[list[int]]:
    """Return the runs of a prompt's first `length` tokens."""
    kept = []
    for first, count in prompt:
        if min(count, length) > 0:
            kept.append([first, min(count, length)])
        length -= count
    return kept
