"""A bounded space of workloads: its default size, and every workload in it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, permutations, product
from math import comb, factorial, lcm

from sim.layout import resolve
from sim.scenario.schema import RequestSpec, Scenario

USUAL_RUNS = 30_000
"""Unless the user says how many requests, as many are taken as stay below this."""
_APART = 1 << 25

Requests = tuple[RequestSpec, ...]
Counts = tuple[int, ...]


@dataclass(frozen=True)
class Bounds:
    requests: int
    prompt: int
    output: int
    delay: int
    """The latest step at which a request arrives."""


def default_bounds(scenario: Scenario, **given: int | None) -> Bounds:
    """Prompts reach every offset in every block and ring, with each window both open and full."""
    config, groups = scenario.config, resolve(scenario).groups
    sizes = [g.block_size for g in groups if g.kind != "mamba" or g.aligned]
    period = lcm(*sizes, *(group.compress_ratio for group in groups))
    reach = max(group.window or group.chunk for group in groups)
    listed = max((one.prompt_length for one in scenario.requests), default=0)
    bounds = Bounds(1, max(period + reach + 1, min(listed, 16)), 3 + config.max_drafts, 2)
    bounds = replace(bounds, **{name: value for name, value in given.items() if value is not None})
    bounds = replace(bounds, prompt=min(bounds.prompt, config.max_model_len - 1))
    while given.get("requests") is None and bounds.requests < 3:
        more = replace(bounds, requests=bounds.requests + 1)
        if estimated_runs(scenario, more) > USUAL_RUNS:
            break
        bounds = more
    return bounds


def estimated_runs(scenario: Scenario, bounds: Bounds) -> int:
    drafts = scenario.config.max_drafts
    stories = [1]  # For each output length: the ways to accept drafts until it is reached.
    for length in range(1, bounds.output):
        stories.append(sum(stories[max(0, length - 1 - kept)] for kept in range(drafts + 1)))
    each = bounds.prompt * sum(stories)
    return sum(each**n * _arrangements(scenario, bounds, n) for n in range(1, bounds.requests + 1))


def workloads_of(scenario: Scenario, bounds: Bounds, count: int) -> Iterator[Requests]:
    shapes = list(product(range(1, bounds.prompt + 1), range(1, bounds.output + 1)))
    for lengths in product(shapes, repeat=count):
        for arrivals, priorities, stems in _orders(scenario, bounds, count):
            yield tuple(
                RequestSpec(
                    prompt=((_APART * stem + 1, prompt),),
                    max_tokens=output,
                    arrival=arrival,
                    priority=priority,
                )
                for (prompt, output), arrival, priority, stem in zip(
                    lengths, arrivals, priorities, stems, strict=True
                )
            )


def _orders(scenario: Scenario, bounds: Bounds, count: int) -> Iterator[tuple[Counts, ...]]:
    """Arrival steps; every ranking by urgency; and which prompts are prefixes of one another."""
    config = scenario.config
    later = combinations_with_replacement(range(bounds.delay + 1), count - 1)
    ranks = permutations(range(count)) if config.policy == "priority" else [(0,) * count]
    stems = _partitions(count) if config.prefix_caching else [tuple(range(count))]
    return product([(0, *steps) for steps in later], ranks, stems)


def _arrangements(scenario: Scenario, bounds: Bounds, count: int) -> int:
    config = scenario.config
    ranks = factorial(count) if config.policy == "priority" else 1
    stems = len(_partitions(count)) if config.prefix_caching else 1
    return comb(bounds.delay + count - 1, count - 1) * ranks * stems


def _partitions(count: int) -> list[Counts]:
    found: list[Counts] = [(0,)]
    for _ in range(count - 1):
        found = [(*head, stem) for head in found for stem in range(max(head) + 2)]
    return found
