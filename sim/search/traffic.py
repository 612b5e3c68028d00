"""Draw a case's requests, with lengths near the edges of its layout, and tight limits for them."""

from collections.abc import Sequence

from sim.caches.groups import Group, ceil_div
from sim.config.limits import MAX_BLOCKS
from sim.config.schema import Config
from sim.search.choices import Choices
from sim.search.room import end_of, prompt_length
from sim.search.space import Document

MAX_REQUESTS = 6
LONG = 6
"""A long prompt is this many times a usual one."""
MOST_CHUNKS = 8
"""A prompt is cut into at most this many rows, so that a case with long windows stays quick."""

APART = 1 << 25
"""The token ids of unrelated prompts lie this far apart."""


class Edges:
    """It draws lengths near the ends of the blocks, windows and chunks of a layout."""

    def __init__(self, groups: Sequence[Group], limit: int) -> None:
        sizes = {g.block_size for g in groups if g.kind != "mamba" or g.aligned}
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


def draw_requests(choose: Choices, edges: Edges, config: Config) -> list[Document]:
    choose.part("traffic")
    shares, staggers = choose.odds(2, 3), choose.pick((0, 1, 2, 2, 4, 12))
    aborts, stops, uneven = choose.odds(1, 4), choose.odds(1, 5), choose.odds(1, 2)
    # Priorities change nothing unless a later request is more urgent than an earlier one.
    overtaking = config.policy == "priority" and choose.odds(2, 3)
    longest_output = choose.pick((3, 3, 6, 6, 6, 12, 24))
    requests: list[Document] = []
    while not requests or (len(requests) < MAX_REQUESTS and choose.odds(7 - len(requests), 7)):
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


def draw_limits(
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


def draw_pool(choose: Choices, needs: list[int]) -> int:
    """Draw a size between what the longest request needs alone and what all need at once."""
    least, ample = 1 + max(needs), 1 + sum(needs)
    spare = ample - least
    bands = ((0, spare), (0, 0), (1, 1), (spare - 1, spare), (0, spare // 3), (0, spare // 3))
    return min(least + max(0, choose.between(*choose.pick(bands))), MAX_BLOCKS)


def choices_for_pool(blocks: int, needs: list[int]) -> list[int] | None:
    """Return the choices with which `draw_pool` gives `blocks`, if it ever does."""
    return [0, blocks - 1 - max(needs)] if max(needs) < blocks <= 1 + sum(needs) else None


def cut(prompt: list[list[int]], length: int) -> list[list[int]]:
    """Return the runs of a prompt's first `length` tokens."""
    kept = []
    for first, count in prompt:
        if min(count, length) > 0:
            kept.append([first, min(count, length)])
        length -= count
    return kept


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
