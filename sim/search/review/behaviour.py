"""Measure what a change does besides faults, on one workload for each of a few models."""

from typing import NamedTuple

from sim.search.generate import APART
from sim.search.review.sides import Side
from sim.search.space import Document

CHATS, TURNS = 4, 3
MEASURES = "prefix_hit_rate", "preemptions", "pages_zeroed", "token_capacity"
_LIMITS = {"max_model_len": 128, "max_num_batched_tokens": 64, "max_num_seqs": 4}

Figures = dict[str, float | None]
"""Each of `MEASURES` has its value, or None if the run did not come to its end."""


class Behaviour(NamedTuple):
    model: str
    measure: str
    base: float | None
    change: float | None


def chats(unit: int = 8) -> list[Document]:
    """The chats share a system prompt, and each turn quotes the last. Lengths go by `unit`."""
    requests = []
    for chat in range(CHATS):
        prompt = [[APART, 2 * unit + 2]]
        for turn in range(TURNS):
            own = (2 + chat * TURNS + turn) * APART
            prompt = [*prompt, [own, (1 + (chat + turn) % 3) * unit - 3]]
            about = {"max_tokens": 10, "out_base": own + APART // 2, "arrival": 14 * turn + chat}
            requests.append({"prompt": prompt, **about})
            prompt = [*prompt, [about["out_base"], 10]]
    return sorted(requests, key=lambda one: one["arrival"])


def standard_cases(side: Side) -> dict[str, Document]:
    """The pools are so small that requests are preempted, and cached blocks evicted."""
    return {
        name: {"config": {"prefix_caching": True, **_LIMITS, **config}, "requests": chats()}
        for name, config in side.real.standard_models.items()
    }


def measure(side: Side, case: Document) -> Figures:
    if not (result := side.attempt(case, confirms=False).result):
        return dict.fromkeys(MEASURES)
    figures = {
        name: None if result.findings else getattr(result.stats, name) for name in MEASURES[:3]
    }
    return figures | {"token_capacity": side.process().notes.token_capacity}
