"""Measure what a change does besides faults, on one workload for each of a few models."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from sim.search.generate import APART
from sim.search.review.exploring import Pair, replay
from sim.search.review.sides import Side, Sides
from sim.search.space import Document

CHATS, TURNS = 4, 3
MEASURES = "prefix_hit_rate", "preemptions", "pages_zeroed", "token_capacity"
_LIMITS = {"max_model_len": 128, "max_num_batched_tokens": 64, "max_num_seqs": 4}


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


def measure(job: tuple[Sides, str, Document, Sequence[str]]) -> tuple[Pair, list[Behaviour]]:
    """Run a model's case on both sides. A run that does not come to its end has no figures."""
    sides, model, case, measures = job
    (pair,) = replay((sides, [(case, {})], inf))
    figures = [
        {
            **(counts if outcome.is_clean else {}),
            "token_capacity": side.process().notes.token_capacity,
        }
        if outcome.ran
        else {}
        for side, outcome, counts in zip(sides, pair.outcomes, pair.counts, strict=True)
    ]
    return pair, [Behaviour(model, name, *(one.get(name) for one in figures)) for name in measures]
