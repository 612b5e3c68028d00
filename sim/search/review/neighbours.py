"""Vary a failing case a little, with no feature that it does not have already."""

import json
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from random import Random
from typing import NamedTuple

from sim.config.load import parse
from sim.config.overrides import assign
from sim.findings import Finding, FindingKind
from sim.search.generate import APART
from sim.search.room import end_of, needs_of
from sim.search.space import Document

_LIMITS = "max_num_batched_tokens", "long_prefill_token_threshold"
_RANDOM_TRIES = 1000


class Neighbour(NamedTuple):
    case: Document
    keeps_the_victim: bool
    """The harmed request is as long as it was. Another length may meet another fault altogether."""


def neighbours(case: Document, finding: Finding) -> Iterator[Neighbour]:
    """Yield each single change, one of each kind in turn, and then a few changes at a time."""
    names = parse(case).request_ids
    requests = [{"id": name} | one for name, one in zip(names, case["requests"], strict=True)]
    case, rng = case | {"requests": requests}, Random(0)
    victims = [one for one in requests if finding.request in (None, one["id"])]

    def changes(start: Document) -> list[list[Document]]:
        return [kind for kind in _changes(start, finding) if kind]

    def candidates() -> Iterator[Document]:
        yield from (one for turn in zip_longest(*changes(case)) for one in turn if one)
        for _ in range(_RANDOM_TRIES):
            near = case
            for _ in range(rng.randint(2, 4)):
                near = rng.choice(rng.choice(changes(near) or [[near]]))
            yield near

    seen = {json.dumps(case)}
    for near in candidates():
        if (spelled := json.dumps(near)) not in seen:
            seen.add(spelled)
            shapes = [*map(_shape, near["requests"])]
            yield Neighbour(near, all(_shape(one) in shapes for one in victims))


def _shape(request: Document) -> object:
    return request["id"], request["prompt"], request["max_tokens"]


def _changes(case: Document, finding: Finding) -> Iterator[list[Document]]:
    config, requests = case["config"], case["requests"]
    pool, least = config["num_blocks"], 1 + max(needs_of(case), default=1)
    # Any engine stalls in a pool that is small enough.
    smallest = pool if finding.kind == FindingKind.STALL else 2
    pools = pool - 1, pool + 1, least, pool - 2, pool + 2, least + 1, least + 2, 2 * pool, pool - 3
    yield [assign(case, "config.num_blocks", one) for one in pools if one >= smallest]

    others = [one for one in requests if one["id"] != finding.request] * (len(requests) > 1)
    yield [case | {"requests": [r for r in requests if r is not one]} for one in others]

    longest = max(map(end_of, requests))
    limit = config.get("max_model_len", 4 * longest)
    if all(one["id"] != "earlier" for one in requests):
        length = min(limit - 1, 2 * longest)
        yield [_after_another(case, max(1, length * part // 4)) for part in (4, 2, 1, 3)]
    yield [_delayed(case, at, by) for by in (1, -1, 2, -2) for at in range(len(requests))[:0:-1]]
    yield [case | {"seed": seed} for seed in range(3) if "transfer" in case]
    yield [
        assign(case, f"config.{key}", one)
        for key in _LIMITS
        if (value := config.get(key))
        for one in (value - 1, value + 1, value // 2, 2 * value)
        if one
    ]

    block = max(one.get("block_size") or 1 for one in config["groups"])
    steps = -1, 1, -2, 2, -block, block
    tails = [([at], one["prompt"][-1][0]) for at, one in enumerate(requests)]
    # A run that changes in every prompt leaves them sharing what they shared.
    firsts = dict.fromkeys(one["prompt"][end][0] for one in requests for end in (0, -1))
    for runs in (tails, [([*range(len(requests))], first) for first in firsts]):
        longer = (_longer(case, places, first, by) for by in steps for places, first in runs)
        yield [one for one in longer if max(map(end_of, one["requests"])) <= max(limit, longest)]


def _longer(case: Document, places: Iterable[int], first: int, by: int) -> Document:
    """Lengthen the run of tokens that begins with `first`, in the prompts of some requests."""
    requests = list(case["requests"])
    for place in places:
        runs = [[at, max(1, count + by * (at == first))] for at, count in requests[place]["prompt"]]
        requests[place] = requests[place] | {"prompt": runs}
    return case | {"requests": requests}


def _after_another(case: Document, length: int) -> Document:
    """A request that has come and gone leaves the free queue in another order."""
    wait = 3 + length // case["config"].get("max_num_batched_tokens", length)
    for at in range(len(case["requests"])):
        case = _delayed(case, at, wait)
    earlier = {"id": "earlier", "prompt": [[31 * APART, length]], "max_tokens": 1}
    calls = [call | {"step": call["step"] + wait} for call in case.get("calls", ())]
    return case | {"requests": [*case["requests"], earlier], **({"calls": calls} if calls else {})}


def _delayed(case: Document, place: int, steps: int) -> Document:
    request = dict(case["requests"][place])
    steps = max(steps, -request.get("arrival", 0))
    if steps:
        request["arrival"] = request.get("arrival", 0) + steps
    if request.get("abort_step") is not None:
        request["abort_step"] += steps
    return case | {"requests": [*case["requests"][:place], request, *case["requests"][place + 1 :]]}
