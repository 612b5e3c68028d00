"""Draw a case's connector, and how its transfers fare."""

from sim.config.schema import Scenario
from sim.config.transfer import FAIL, SIMPLE
from sim.search.choices import Choices
from sim.search.generate import APART
from sim.search.space import Document, Space
from sim.trace.events import HOST, PREFILL

_RANKS = ((1, 2), (1, 2), (1, 2), (1, 4), (2, 1), (2, 1), (2, 2), (4, 2))
"""These are the tensor-parallel sizes of a prefill node and of a decode node."""


def draw_transfer(choose: Choices, space: Space) -> Document | None:
    """Of six cases, two have host memory and one has a prefill node."""
    pinned = space.pinned
    whole = pinned.get("transfer")
    source = pinned.get("transfer.source", isinstance(whole, dict) and whole.get("source"))
    if not source and "transfer" not in pinned:
        source = choose.pick((None, None, None, HOST, HOST, PREFILL))
        if source == HOST and pinned.get("config.prefix_caching") is False:
            return None
    if not source:
        return None
    transfer: Document = {"source": source, "latency": [1, choose.pick((1, 2, 3, 6))]}
    if source == HOST:
        if choose.odds(1, 3):
            transfer["num_blocks"] = choose.between(4, 12)
        if choose.odds(1, 3):
            transfer["connector"] = SIMPLE
    elif choose.odds(2, 5):
        transfer["latency"] = [4, 12]  # The reads of two ranks then land steps apart.
        ranks = choose.pick(_RANKS)
        transfer["tensor_parallel_size"], transfer["decode_tensor_parallel_size"] = ranks
    if source == PREFILL and choose.odds(1, 5):
        transfer["kv_load_failure_policy"] = FAIL
    return transfer


def draw_prefill_blocks(choose: Choices, sizes: list[int], transfer: Document) -> None:
    """NIXL only reads blocks that divide the decode node's own."""
    can_halve = bool(sizes) and all(size % 2 == 0 for size in sizes)
    if transfer.get("source") == PREFILL and can_halve and choose.odds(1, 4):
        transfer["block_size"] = max(sizes) // 2


def draw_loads(choose: Choices, scenario: Scenario, document: Document, least_blocks: int) -> None:
    """Each request says how its own load fares, so that taking one away changes no other."""
    if not (transfer := scenario.transfer) or transfer.source != PREFILL:
        return
    latency, requests = transfer.latency, document["requests"]
    if choose.part("prefill pool").odds(3 if transfer.decode_tensor_parallel_size > 1 else 1, 4):
        # This request needs the whole pool, and so takes each block as soon as it is freed.
        document["transfer"]["num_blocks"] = 1 + least_blocks * (2 if transfer.block_size else 1)
        own, length = (len(requests) + 1) * APART, document["config"]["max_model_len"] - 1
        arrival = max(request.get("arrival", 0) for request in requests) + 1
        requests.append({"prompt": [[own, length]], "max_tokens": 1, "arrival": arrival})
    some_fail, some_stay = choose.part("traffic of loads").odds(1, 3), choose.odds(1, 3)
    for number, request in enumerate(requests):
        choose.part(f"request {number}'s load")
        if latency[0] < latency[-1]:
            request["latency"] = choose.between(latency[0], latency[-1])
        if some_fail and choose.odds(1, 2):
            request["load_fails"] = True
        if some_stay and choose.odds(1, 2):
            request["remote"] = False
