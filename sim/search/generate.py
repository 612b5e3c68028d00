"""Generate a case: a layout, requests whose lengths lie near its edges, and tight limits.

The choices come from the fuzzer's seed or from Hypothesis.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import gcd, lcm
from random import Random

from sim.caches.groups import Group, Kind, ceil_div
from sim.config.limits import MAX_BLOCKS
from sim.config.load import parse
from sim.config.schema import Config
from sim.engines.layout.capacity import blocks_needed
from sim.errors import Refusal
from sim.faults.presets import VLLM_PRESETS
from sim.sanitizer.geometry import addressable_blocks
from sim.search.choices import Choices, ChoiceSequence
from sim.search.designs import aims_at
from sim.search.layouts import draw_layout, is_wanted
from sim.search.room import checks_capacity, cut, end_of, groups_of, prompt_length
from sim.search.space import Document, Space

MAX_REQUESTS = 6
LONG = 6
"""A long prompt is this many times a usual one."""
MOST_CHUNKS = 8
"""A prompt is cut into at most this many rows, so that a case with long windows stays quick."""

APART = 1 << 25
"""The token ids of unrelated prompts lie this far apart."""

NAMES = (None, "x", "y")
"""Adapters and salts share these names, so that a key which mixes the two up collides."""
MEDIA_IDS = tuple(f"{number:x}" for number in (1, 2, 1 + (1 << 16), 1 + (1 << 32), 1 + (1 << 64)))
"""These hashes agree in ever more of their low bits."""


def generate(choose: Choices, space: Space) -> Document:
    """It raises `BadValue` if the pinned keys do not go with what was drawn."""
    scenario = parse(document := space.pin(draw_layout(choose, space)))
    try:
        groups = groups_of(scenario)
    except Refusal:
        return document | {"requests": [{"prompt": [[1, 1]], "max_tokens": 1}]}
    options, config = scenario.config, document["config"]
    if space.engine != "builtin" or scenario.design.preset in VLLM_PRESETS:
        document["kernel"] = within_pages(document["kernel"], groups)
    draw_caching(choose.part("details"), groups, options, config)
    if options.max_drafts or scenario.transfer:
        document["seed"] = choose.between(0, 99)
    edges = Edges(groups, options.max_model_len)
    requests = document["requests"] = draw_requests(choose, edges, options)
    config |= _draw_limits(choose.part("limits"), edges, options, requests)
    model_length = space.pinned.get("config.max_model_len", config["max_model_len"])
    options = replace(options, max_model_len=model_length)
    needs = [blocks_needed(groups, options, end_of(request)) for request in requests]
    config["num_blocks"] = pool = _draw_pool(choose.part("pool"), needs)
    if space.wide:
        _draw_identities(choose.part("identity"), space, requests)
        # Now and then the pool lies at the limit of an integer's range, or of a start-up check.
        choose.part("edge")
        addressable = min(map(addressable_blocks, groups))
        if addressable < MAX_BLOCKS and choose.odds(1, 8):
            config["num_blocks"] = addressable + choose.between(0, 1)
        elif checks_capacity(scenario):
            longest = blocks_needed(groups, options, model_length)
            config["num_blocks"] = max(2, longest if choose.odds(1, 3) else max(longest + 1, pool))
    return space.pin(document)


def random_case(rng: Random) -> Document:
    """Generate a case under any design, faulty or sound."""
    return generate(Choices.seeded(rng), Space(any_design=True))


def within_pages(kernel: Document, groups: Sequence[Group]) -> Document:
    """vLLM's tables keep the blocks behind a window, and none of its kernels loads those."""
    if "tile" not in kernel:
        return kernel
    tile = gcd(kernel["tile"], *(one.block_size for one in groups if one.window or one.chunk))
    return kernel | {"tile": tile} if tile > 1 else {"loads": "exact"}


def draw_caching(
    choose: Choices, groups: Sequence[Group], options: Config, config: Document
) -> None:
    """Draw the options of prefix caching that only some groups allow."""
    retains = options.prefix_caching and any(g.kind in (Kind.SLIDING, Kind.MAMBA) for g in groups)
    period = lcm(*(group.block_size for group in groups))
    if retains and (interval := choose.pick((0, 0, "dense", period, 2 * period))):
        config["retention_interval"] = interval
    is_plain = groups[0].kind in (Kind.FULL, Kind.SLIDING) and not groups[0].drafter
    alone = len(groups) == 1 and is_plain
    if options.hash_lookahead and alone and choose.odds(1, 3):
        config["speculative"] = config["speculative"] | {"lookahead_hashes": False}


class Edges:
    """It draws lengths near the ends of the blocks, windows and chunks of a layout."""

    def __init__(self, groups: Sequence[Group], limit: int) -> None:
        sizes = {g.block_size for g in groups if g.kind != Kind.MAMBA or g.aligned}
        reaches = {g.window or g.chunk for g in groups}
        self._marks = sorted(mark for mark in sizes | reaches if 0 < mark < limit) or [4]
        self._limit = limit

    def length(self, choose: Choices, stretch: int = 1) -> int:
        mark = choose.pick(self._marks)
        if choose.odds(1, 4):
            length = choose.between(1, 3 * max(mark, 4) * stretch)
        else:
            multiple = choose.between(stretch, (3 if mark > 2 else 6) * stretch)
            length = mark * multiple + choose.pick((0, 1, -1, 2, -2, -5))
        return max(1, min(length, self._limit - 1))


def draw_requests(choose: Choices, edges: Edges, config: Config, least: int = 1) -> list[Document]:
    choose.part("traffic")
    shares, staggers = choose.odds(2, 3), choose.pick((0, 1, 2, 2, 4, 12))
    shares |= least > 1
    aborts, stops, uneven = choose.odds(1, 4), choose.odds(1, 5), choose.odds(1, 2)
    # Priorities change nothing unless a later request is more urgent than an earlier one.
    overtaking = config.policy == "priority" and choose.odds(2, 3)
    longest_output = choose.pick((3, 3, 6, 6, 6, 12, 24))
    requests: list[Document] = []
    while (more := len(requests) + 1 - least) < 1 or (
        more < MAX_REQUESTS and choose.odds(7 - more, 7)
    ):
        choose.part(f"request {len(requests)}")
        own = (len(requests) + 1) * APART
        # Among equals, no request is still in its prefill while another comes and goes.
        stretch = LONG if uneven and choose.odds(1, 1 + len(requests) ** 2) else 1
        prompt = _prompt(choose, edges, requests if shares else [], own, stretch)
        request: Document = {
            "prompt": cut(prompt, config.max_model_len - 1),
            "max_tokens": choose.between(1, longest_output),
            "out_base": own + APART // 2,
        }
        arrival = requests[-1].get("arrival", 0) + choose.between(0, staggers) if requests else 0
        priority = -len(requests) if overtaking else 0
        if config.policy == "priority" and not overtaking:
            priority = choose.between(0, 2)
        optional = {
            "arrival": arrival,
            "priority": priority,
            "stop_after": choose.between(0, request["max_tokens"]) if stops else 0,
            "abort_step": arrival + choose.between(0, 6) if aborts and choose.odds(1, 2) else 0,
        }
        requests.append(request | {name: value for name, value in optional.items() if value})
    return requests


def _draw_limits(
    choose: Choices, edges: Edges, config: Config, requests: list[Document]
) -> Document:
    """Draw the limits of the batch, and the model length."""
    longest = max(prompt_length(request) for request in requests)
    ends = [end_of(request) for request in requests]
    limits = {"max_model_len": max(ends) + 4 * config.max_drafts + 2}
    if choose.odds(1, 4):
        limits["max_model_len"] = max(longest + 1, choose.pick(ends) - choose.between(0, 3))
    shortest = ceil_div(longest, MOST_CHUNKS)
    if not config.chunked_prefill:
        limits["max_num_batched_tokens"] = max(*limits.values(), config.max_drafts + 1)
    elif choose.odds(2, 3):
        # No server is run with a budget that cannot hold one row of drafts.
        budget = _row(choose, edges, shortest, 2 * longest)
        limits["max_num_batched_tokens"] = max(budget, config.max_drafts + 1)
    if choose.odds(1, 2):
        threshold = _row(choose, edges, shortest, longest)
        limits["long_prefill_token_threshold"] = min(threshold, limits["max_model_len"])
    if choose.odds(1, 4):
        limits["max_num_seqs"] = choose.between(1, 4)
    return limits


def _draw_pool(choose: Choices, needs: list[int]) -> int:
    """Draw a size between what the longest request needs alone and what all need at once."""
    least, ample = 1 + max(needs), 1 + sum(needs)
    spare = ample - least
    bands = ((0, spare), (0, 0), (1, 1), (spare - 1, spare), (0, spare // 3), (0, spare // 3))
    return min(least + max(0, choose.between(*choose.pick(bands))), MAX_BLOCKS)


def with_pool(made: ChoiceSequence, blocks: int, needs: list[int]) -> ChoiceSequence | None:
    """Return the choices for the same case on a pool of `blocks`, if `_draw_pool` ever gives it."""
    spare = blocks - 1 - max(needs)
    return {**made, "pool": [0, spare]} if max(needs) < blocks <= 1 + sum(needs) else None


def _row(choose: Choices, edges: Edges, shortest: int, longest: int) -> int:
    """Draw a limit on a row: a length at an edge, or a share of the longest prompt."""
    return max(shortest, choose.pick((edges.length(choose), longest // choose.between(2, 5))))


def _prompt(
    choose: Choices, edges: Edges, earlier: list[Document], own: int, stretch: int
) -> list[list[int]]:
    if not earlier or choose.odds(1, 3):
        return [[own, edges.length(choose, stretch)]]
    other = choose.pick(earlier)
    relation = choose.pick(("twin", "branch", "branch", "next turn"))
    if relation == "twin":
        return cut(other["prompt"], prompt_length(other))
    tail = [own, choose.pick((1, edges.length(choose)))]
    if relation == "branch":
        return [*cut(other["prompt"], edges.length(choose)), tail]
    return [*other["prompt"], [other["out_base"], choose.between(1, other["max_tokens"])], tail]


def _draw_identities(choose: Choices, space: Space, requests: list[Document]) -> None:
    named = is_wanted(choose, space, 2, "identity")
    has_media = is_wanted(choose, space, 1, "media")
    versioned = choose.odds(4 if aims_at(space.pinned, "identity") else 1, 12)
    start, count = choose.between(0, 4), choose.between(1, 6)
    for request in requests:
        identity: Document = {}
        if named:
            identity |= {"adapter": choose.pick(NAMES), "salt": choose.pick(NAMES)}
        if versioned:
            identity["weights"] = choose.between(0, 1)
        if has_media and start + count <= prompt_length(request):
            identity["media"] = [{"start": start, "count": count, "id": choose.pick(MEDIA_IDS)}]
        request |= {name: value for name, value in identity.items() if value}
