"""The one generator of cases. A seeded source drives it in the hot loop, Hypothesis elsewhere."""

from dataclasses import replace
from random import Random

from sim.core.errors import Refusal
from sim.layout import resolve
from sim.scenario.load import parse
from sim.scenario.overrides import assign
from sim.search import layouts, traffic
from sim.search.choices import Choices
from sim.search.room import blocks_needed, end_of
from sim.search.space import Document, Space

_STAND_IN_REQUEST = {"prompt": [[1, 1]], "max_tokens": 1}


def generate(choose: Choices, space: Space) -> Document:
    """Raises `BadValue` if the pinned keys do not go with what was drawn."""
    config = layouts.draw_switches(choose.part("switches")) | {"num_blocks": 2}
    caching = bool(space.pinned.get("config.prefix_caching", config.get("prefix_caching")))
    if "config.groups" not in space.pinned:
        any_engine = space.engine == "builtin"
        config["groups"] = layouts.draw_groups(choose.part("groups"), caching, any_engine)
    document: Document = {"config": config, "kernel": {}}
    config |= layouts.draw_format_options(
        choose.part("formats"), config.get("groups") or space.pinned["config.groups"]
    )
    if "kernel" not in space.pinned:
        document["kernel"] = layouts.draw_kernel(choose.part("kernel"))
    if space.any_design:
        layouts.draw_design(choose.part("design"), document)
    scenario = parse(document := _pin(document, space))
    try:
        groups = resolve(scenario).groups
    except Refusal:
        return document | {"requests": [_STAND_IN_REQUEST]}
    options, config = scenario.config, document["config"]
    choose.part("details")
    if options.prefix_caching and any(g.kind in ("sliding", "mamba") for g in groups):
        config |= layouts.draw_retention(choose, [group.block_size for group in groups])
    alone = [group.kind for group in groups] == ["full"]
    if options.hash_lookahead and alone and choose.odds(1, 3):
        config["speculative"] = config["speculative"] | {"lookahead_hashes": False}
    if options.max_drafts:
        document["seed"] = choose.between(0, 99)
    edges = traffic.Edges(groups, options.max_model_len)
    requests = document["requests"] = traffic.draw_requests(choose, edges, options)
    config |= traffic.draw_limits(choose.part("limits"), edges, options, requests)
    model_length = space.pinned.get("config.max_model_len", config["max_model_len"])
    options = replace(options, max_model_len=model_length)
    needs = [blocks_needed(groups, options, end_of(request)) for request in requests]
    config["num_blocks"] = traffic.draw_pool(choose.part("pool"), needs)
    return _pin(document, space)


def random_case(rng: Random) -> Document:
    """A case under any design, faulty or sound."""
    return generate(Choices.seeded(rng), Space(any_design=True))


def _pin(document: Document, space: Space) -> Document:
    for key, value in space.pinned.items():
        document = assign(document, key, value)
    return document
