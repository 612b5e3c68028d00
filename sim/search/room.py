"""How much room one request needs alone. vLLM does not start with less, so no search gives less."""

from collections.abc import Sequence
from contextlib import suppress

from sim.core.errors import Refusal
from sim.core.groups import Group, ceil_div
from sim.layout import resolve
from sim.scenario.load import parse
from sim.scenario.rules import BadValue
from sim.scenario.schema import Config
from sim.search.space import Document


def blocks_needed(groups: Sequence[Group], config: Config, length: int) -> int:
    reach = min(length + 3 * config.max_drafts, config.max_model_len)
    total = 0
    for group in groups:
        whole = ceil_div(reach, group.block_size)
        if group.kind == "ring":
            whole = 1
        elif group.aligned:
            whole = max(2, min(whole, 3))  # The state that is read, and the one that is written.
        total += whole + group.speculative_blocks
    return total


def needs_of(document: Document) -> list[int]:
    """The blocks for each request; nothing if the scenario cannot start."""
    with suppress(BadValue, Refusal):
        scenario = parse({**document, "requests": []})
        groups = resolve(scenario).groups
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
    return bool(fits and budget >= min(row, config.get("max_model_len", row)))


def prompt_length(request: Document) -> int:
    return sum(count for _, count in request["prompt"])


def end_of(request: Document) -> int:
    return prompt_length(request) + int(request["max_tokens"])
