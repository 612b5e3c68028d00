"""Write a scenario's requests as a hashed JSON Lines trace, which `vllm bench serve` replays."""

import json
import shlex
from collections.abc import Sequence
from itertools import combinations, permutations
from math import gcd
from pathlib import Path
from typing import NamedTuple

from sim.atomic import atomic_text
from sim.config.requests import RequestSpec
from sim.config.schema import Scenario
from sim.trace.request import Request
from sim.workload.listed import listed_request
from sim.workload.mooncake import TOKENS_PER_ID

DEFAULT_STEP_MS = 25
BEYOND_A_TRACE = {
    "priority": "priorities",
    "abort_step": "aborts",
    "stop_after": "stop tokens",
    "accept": "which drafts are accepted",
    "adapter": "adapters",
    "salt": "salts",
    "weights": "versions of the weights",
    "media": "media",
    "adapter_version": "versions of adapters",
    "load_inplace": "how adapters are replaced",
    "prompt_embeds": "prompt embeddings",
    "remote": "which requests are prefilled remotely",
    "latency": "the latencies of loads",
    "load_fails": "failed loads",
}
"""These are the keys of a request that a trace has no field for."""


class Export(NamedTuple):
    command: str
    """It replays the trace against a running server."""
    lost: list[str]
    """It names what the scenario's requests have, and such a trace cannot say."""


def export_trace(path: Path, scenario: Scenario, step_ms: float | None) -> Export:
    step_us = round(1000 * (step_ms or DEFAULT_STEP_MS))
    named = enumerate(zip(scenario.requests, scenario.request_ids, strict=True))
    requests = [listed_request(spec, name, index, step_us) for index, (spec, name) in named]
    requests.sort(key=lambda request: request.arrival_us)
    chunk = _tokens_per_id(requests)
    ids: dict[int, int] = {}
    with atomic_text(path) as file:
        for request in requests:
            length = request.prompt_length
            ends = [min(end, length) - 1 for end in range(chunk, length + chunk, chunk)]
            prefixes = (request.tokens.prefix_id(end) for end in ends)
            row = {
                "timestamp": request.arrival_us / 1000,
                "input_length": length,
                "output_length": request.full_length - length,
                "hash_ids": [ids.setdefault(prefix, len(ids)) for prefix in prefixes],
            }
            file.write(json.dumps(row) + "\n")
    words = [
        *("--dataset-name", "timed_trace", "--dataset-path", str(path)),
        *("--timed-trace-chunk-hash-size", str(chunk), "--timed-trace-sec-multiplier", "0.001"),
        *("--num-prompts", str(len(requests)), "--ignore-eos"),
    ]
    return Export(f"vllm bench serve {shlex.join(words)}", _lost(scenario, requests))


def _lost(scenario: Scenario, requests: Sequence[Request]) -> list[str]:
    specs = scenario.requests
    lost = {
        what: any(getattr(spec, name) != getattr(RequestSpec, name) for spec in specs)
        for name, what in BEYOND_A_TRACE.items()
    }
    lost["calls"] = bool(scenario.calls)
    lost["priorities"] = len({spec.priority for spec in specs}) > 1
    lost["which drafts are accepted"] = scenario.config.max_drafts > 0
    lost["outputs that a later prompt quotes"] = scenario.config.prefix_caching and any(
        one.prompt_length < min(one.tokens.common_prefix(other.tokens), other.prompt_length)
        for one, other in permutations(requests, 2)
    )
    return [what for what, applies in lost.items() if applies]


def _tokens_per_id(requests: Sequence[Request]) -> int:
    """Return Mooncake's number, unless two prompts diverge in the middle of such a stretch."""
    size = TOKENS_PER_ID
    for one, other in combinations(requests, 2):
        lengths = one.prompt_length, other.prompt_length
        shared = min(one.tokens.common_prefix(other.tokens), *lengths)
        size = size if shared == max(lengths) else gcd(size, shared)
    return size
