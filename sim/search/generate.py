"""Generate a case from choices, which come from the fuzzer's seed or from Hypothesis."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from sim.caches.groups import Group
from sim.config.limits import MAX_BLOCKS
from sim.config.load import parse
from sim.config.overrides import assign
from sim.config.schema import Config, Scenario
from sim.engines.layout.capacity import blocks_needed
from sim.errors import Refusal
from sim.sanitizer.geometry import addressable_blocks
from sim.search import features, layouts, traffic
from sim.search.choices import Choices
from sim.search.designs import checks_capacity, models_vllm
from sim.search.room import end_of, groups_of
from sim.search.space import Document, Space

_STAND_IN_REQUEST = {"prompt": [[1, 1]], "max_tokens": 1}


def generate(choose: Choices, space: Space) -> Document:
    """It raises `BadValue` if the pinned keys do not go with what was drawn."""
    scenario = parse(document := _pin(_draw_setting(choose, space), space))
    try:
        groups = groups_of(scenario)
    except Refusal:
        return document | {"requests": [_STAND_IN_REQUEST]}
    options, config = scenario.config, document["config"]
    if space.engine == "vllm" or models_vllm(scenario.design):
        document["kernel"] = layouts.within_pages(document["kernel"], groups)
    choose.part("details")
    if options.prefix_caching and any(g.kind in ("sliding", "mamba") for g in groups):
        config |= layouts.draw_retention(choose, [group.block_size for group in groups])
    alone = len(groups) == 1 and groups[0].kind in ("full", "sliding") and not groups[0].drafter
    if options.hash_lookahead and alone and choose.odds(1, 3):
        config["speculative"] = config["speculative"] | {"lookahead_hashes": False}
    if options.max_drafts or scenario.transfer:
        document["seed"] = choose.between(0, 99)
    edges = traffic.Edges(groups, options.max_model_len)
    requests = document["requests"] = traffic.draw_requests(choose, edges, options)
    config |= traffic.draw_limits(choose.part("limits"), edges, options, requests)
    model_length = space.pinned.get("config.max_model_len", config["max_model_len"])
    options = replace(options, max_model_len=model_length)
    needs = [blocks_needed(groups, options, end_of(request)) for request in requests]
    config["num_blocks"] = traffic.draw_pool(choose.part("pool"), needs)
    if space.wide:
        features.draw_identities(choose.part("identity"), space, requests)
        config["num_blocks"] = _at_an_edge(choose.part("edge"), scenario, groups, options, config)
    return _pin(document, space)


def _draw_setting(choose: Choices, space: Space) -> Document:
    """Draw all that start-up needs."""
    config: Document = layouts.draw_switches(choose.part("switches")) | {"num_blocks": 2}
    document: Document = {"config": config, "kernel": {}}
    if transfer := features.draw_transfer(choose.part("transfer"), space, config):
        document["transfer"] = transfer
    caching = bool(space.pinned.get("config.prefix_caching", config.get("prefix_caching")))
    if "config.groups" not in space.pinned:
        any_engine = space.engine == "builtin"
        config["groups"] = groups = layouts.draw_groups(choose.part("groups"), caching, any_engine)
        if caching and not any_engine:
            drafts = config.get("speculative", {}).get("k", 0)
            layouts.draw_checkpoints(choose.part("checkpoints"), groups, drafts)
    config |= layouts.draw_format_options(
        choose.part("formats"), config.get("groups") or space.pinned["config.groups"]
    )
    if "kernel" not in space.pinned:
        document["kernel"] = layouts.draw_kernel(choose.part("kernel"))
    if space.any_design:
        layouts.draw_design(choose.part("design"), document)
    if space.wide:
        features.draw_drafter(choose.part("drafter"), config)
        if worker := features.draw_worker(choose.part("worker"), space):
            document["worker"] = worker
    return document


def _at_an_edge(
    choose: Choices, scenario: Scenario, groups: Sequence[Group], options: Config, config: Document
) -> int:
    """Return the pool as drawn, or one at the limit of a start-up check or an integer's range."""
    addressable = min(map(addressable_blocks, groups))
    if addressable < MAX_BLOCKS and choose.odds(1, 8):
        return addressable + choose.between(0, 1)
    if checks_capacity(scenario.design):
        longest = blocks_needed(groups, options, options.max_model_len)
        return max(2, longest if choose.odds(1, 3) else max(longest + 1, config["num_blocks"]))
    return int(config["num_blocks"])


def random_case(rng: Random) -> Document:
    """Generate a case under any design, faulty or sound."""
    return generate(Choices.seeded(rng), Space(any_design=True))


def _pin(document: Document, space: Space) -> Document:
    for key, value in space.pinned.items():
        document = assign(document, key, value)
    return document
