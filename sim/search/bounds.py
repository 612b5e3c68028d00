"""Choose the bounds of a proof, and list every workload within them."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement, permutations, product
from math import comb, lcm

from sim.caches.groups import Kind
from sim.config.requests import RequestSpec
from sim.config.schema import Config, Scenario
from sim.engines.layout import resolve
from sim.search.generate import APART

USUAL_RUNS = 6000
"""For several requests, a bound that the user leaves open is lowered to about this many runs."""

Requests = tuple[RequestSpec, ...]
Counts = tuple[int, ...]


@dataclass(frozen=True)
class Bounds:
    """These bounds are for workloads of exactly this many requests."""

    requests: int
    prompt: int
    output: int
    delay: int
    """It is the latest step at which a request arrives."""


def default_bounds(scenario: Scenario, **given: int | None) -> list[Bounds]:
    """One request reaches every offset in every block and ring, with each window open and full."""
    config, groups = scenario.config, resolve(scenario).groups
    sizes = [g.block_size for g in groups if g.kind != Kind.MAMBA or g.aligned]
    period = lcm(*sizes, *(group.compress_ratio for group in groups))
    reach = max(group.window or group.chunk for group in groups)
    prompt = min(given["prompt"] or max(period + reach + 1, 16), config.max_model_len - 1)
    delay = 2 if given["delay"] is None else given["delay"]
    tiers = [Bounds(1, prompt, given["output"] or 3 + config.max_drafts, delay)]
    for count in range(2, (given["requests"] or 3) + 1):
        tier = replace(tiers[-1], requests=count, output=given["output"] or max(2, 5 - count))
        if given["prompt"] is None:
            fits = range(1, tier.prompt + 1)
            runs = partial(_runs_with_prompt, scenario, tier)
            tier = replace(tier, prompt=max(1, bisect_right(fits, USUAL_RUNS, key=runs)))
        if count > 2 and not given["requests"] and estimated_runs(scenario, tier) > USUAL_RUNS:
            break
        tiers.append(tier)
    return tiers


def estimated_runs(scenario: Scenario, bounds: Bounds) -> int:
    config, count = scenario.config, bounds.requests
    ways = [1]  # It counts the ways to accept drafts until each output length is reached.
    for length in range(1, bounds.output):
        ways.append(sum(ways[max(0, length - 1 - kept)] for kept in range(config.max_drafts + 1)))
    lengths: int = (bounds.prompt * sum(ways)) ** count
    arrivals = comb(bounds.delay + count - 1, count - 1)
    return lengths * arrivals * len(_relations(config, count))


def workloads_of(scenario: Scenario, bounds: Bounds) -> Iterator[Requests]:
    """Yield every workload within the bounds, those with the fewest tokens first."""
    count, limits = bounds.requests, (bounds.prompt, bounds.output) * bounds.requests
    later = combinations_with_replacement(range(bounds.delay + 1), count - 1)
    orders = list(product([(0, *steps) for steps in later], _relations(scenario.config, count)))
    for total in range(len(limits), sum(limits) + 1):
        pairs = ((lengths, order) for lengths in _splits(total, limits) for order in orders)
        for lengths, (arrivals, (priorities, prefixes)) in pairs:
            yield tuple(
                RequestSpec(
                    prompt=((APART * prefixes[index] + 1, lengths[2 * index]),),
                    max_tokens=lengths[2 * index + 1],
                    arrival=arrivals[index],
                    priority=priorities[index],
                )
                for index in range(count)
            )


def _splits(total: int, limits: Counts) -> Iterator[Counts]:
    """Yield every way to write `total` as parts from 1 up to their limits."""
    if not limits:
        yield ()
        return
    rest = limits[1:]
    for first in range(max(1, total - sum(rest)), min(limits[0], total - len(rest)) + 1):
        yield from ((first, *others) for others in _splits(total - first, rest))


def _runs_with_prompt(scenario: Scenario, bounds: Bounds, prompt: int) -> int:
    return estimated_runs(scenario, replace(bounds, prompt=prompt))


def _relations(config: Config, count: int) -> list[tuple[Counts, Counts]]:
    """List every ranking of `count` requests, with every way in which their prompts are related."""
    ranks = permutations(range(count)) if config.policy == "priority" else [(0,) * count]
    prefixes: list[Counts] = [(0,)]
    for _ in range(count - 1):
        prefixes = [(*head, last) for head in prefixes for last in range(max(head) + 2)]
    return list(product(ranks, prefixes if config.prefix_caching else [tuple(range(count))]))
