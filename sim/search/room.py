"""How much room one request needs alone. vLLM does not start with less, so no search gives less."""

from contextlib import suppress
from dataclasses import replace

from sim.caches.groups import Group
from sim.config.design import Design
from sim.config.load import parse
from sim.config.rules import BadValue
from sim.config.schema import Config, Scenario
from sim.engines.layout import resolve
from sim.engines.layout.capacity import blocks_needed
from sim.errors import Refusal
from sim.search.space import Document


def groups_of(scenario: Scenario) -> tuple[Group, ...]:
    """Whatever the pool's size. Raises `Refusal`."""
    if checks_capacity(scenario.design):
        scenario = replace(scenario, design=replace(scenario.design, capacity=Design.capacity))
    return resolve(scenario).groups


def checks_capacity(design: Design) -> bool:
    return design.capacity != Design.capacity


def needs_of(document: Document) -> list[int]:
    """The blocks for each request; nothing if the scenario cannot start."""
    with suppress(BadValue, Refusal):
        scenario = parse({**document, "requests": []})
        groups = groups_of(scenario)
        return [blocks_needed(groups, scenario.config, end_of(one)) for one in document["requests"]]
    return []


def has_room(document: Document) -> bool:
    """Without room, any design stalls."""
    config = document["config"]
    row = 1 + (config.get("speculative") or {}).get("k", 0)
    if not config.get("chunked_prefill", True):
        row = max(row, *(end_of(one) - 1 for one in document["requests"]))
    budget = config.get("max_num_batched_tokens", Config.max_num_batched_tokens)
    fits = config["num_blocks"] > max(needs_of(document), default=0)
    # A design that checks the pool at start-up has vouched for it.
    fits |= document.get("design", {}).get("capacity", Design.capacity) != Design.capacity
    return bool(fits and budget >= min(row, config.get("max_model_len", row)))


def prompt_length(request: Document) -> int:
    return sum(count for _, count in request["prompt"])


def end_of(request: Document) -> int:
    return prompt_length(request) + int(request["max_tokens"])
