"""Draw synthetic traffic from a seed."""

import math
from collections.abc import Iterator
from random import Random
from statistics import NormalDist

from sim.config.limits import MAX_TOKENS
from sim.config.workload import Lengths, Synthetic
from sim.trace.tokens import stable_hash
from sim.workload.arrival import Arrival, Shared


def synthetic_arrivals(spec: Synthetic, seed: int) -> Iterator[Arrival]:
    """Yield Poisson arrivals.

    Only `Random.random` is the same in every Python version, so all draws come from it. Each
    request makes the same number, so changing one key leaves the other properties as they were.
    """
    draw = Random(seed).random
    seconds = 0.0
    for _ in range(spec.count):
        gap, prompt, output, shares, which, aborts, when = (draw() for _ in range(7))
        prompt_length = _length(spec.prompt, prompt)
        output_length = _length(spec.output, output)
        shared: Shared = ()
        if spec.prefixes and shares < spec.prefix_share:
            prefix = int(which * spec.prefixes)
            length = _length(spec.prefix_length, Random(stable_hash(seed, prefix)).random())
            shared = ((prefix * 2 * MAX_TOKENS, length),)
            prompt_length += length
        abort_after = 1 + int(when * output_length) if aborts < spec.abort_share else None
        yield Arrival(round(seconds * 1e6), prompt_length, output_length, shared, abort_after)
        seconds -= math.log1p(-gap) / spec.rate


def _length(lengths: Lengths, quantile: float) -> int:
    if lengths.median is None:
        return lengths.min + int(quantile * (lengths.max - lengths.min + 1))
    deviation = NormalDist().inv_cdf(max(quantile, 1e-16))
    length = round(lengths.median * math.exp(lengths.sigma * deviation))
    return min(max(length, lengths.min), lengths.max)
