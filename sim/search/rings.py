"""Prove on the worker and the sanitizer that a ring is safe under every acceptance sequence.

The proof is an induction. A ring is *intact* if it holds the committed keys of the open group, and
no later read needs anything else. From an intact ring, what a row destroys depends only on its
offset modulo ratio and capacity, its drafts, and how many of them are accepted. So each such row is
made once, and followed by a row that closes the group and thereby reads all that was to be kept.

For ratios `r` of 2, 4 and 8 and up to 16 drafts `k`, the least safe ring has `r + k - 1` slots.
Every widened ring is safe on blocks of 16, 848 and 1616. vLLM's rule wastes 1 to `r` slots, and a
whole group where `k` is 1 more than a multiple of `r`.
"""

from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from math import lcm
from typing import NamedTuple

from sim.caches.groups import round_up
from sim.config.schema import Config, GroupSpec, Scenario
from sim.engines.layout import resolve
from sim.engines.step import NewBlocks, Row, Step
from sim.engines.worker import Server
from sim.errors import Refusal
from sim.faults import ring_sizing
from sim.sanitizer.sanitizer import Sanitizer
from sim.trace.events import DEVICE
from sim.trace.request import Request
from sim.trace.tokens import ENDLESS, Tokens


class Overwrite(NamedTuple):
    """This row breaks a ring."""

    offset: int
    drafts: int
    accepted: int


@dataclass(frozen=True, kw_only=True)
class Widened:
    block_size: int
    capacity: int | None
    """It is None if no multiple of the ratio divides the block."""
    safe: bool | None


@dataclass(frozen=True, kw_only=True)
class RingAnswer:
    ratio: int
    drafts: int
    least_safe: int
    overwrite: Overwrite | None
    """This row breaks a ring of one slot less."""
    least_safe_multiple: int
    """It is a multiple of the ratio."""
    vllm: int
    vllm_safe: bool
    wasted: int
    """vLLM's rule asks for this many slots beyond the least safe ring."""
    widened: tuple[Widened, ...]


def answer(question: tuple[int, int, tuple[int, ...]]) -> RingAnswer:
    ratio, drafts, block_sizes = question
    overwrite_in = cache(partial(first_overwrite, ratio, drafts))

    def is_safe(capacity: int) -> bool:
        return overwrite_in(capacity) is None

    def widened(block_size: int) -> Widened:
        try:
            capacity = ring_sizing.widen(ratio, drafts, block_size)
        except Refusal:
            return Widened(block_size=block_size, capacity=None, safe=None)
        return Widened(block_size=block_size, capacity=capacity, safe=is_safe(capacity))

    least = next(filter(is_safe, count(1)))
    asked = ring_sizing.assert_divides(ratio, drafts, None)
    return RingAnswer(
        ratio=ratio,
        drafts=drafts,
        least_safe=least,
        overwrite=overwrite_in(least - 1) if least > 1 else None,
        least_safe_multiple=next(filter(is_safe, count(round_up(least, ratio), ratio))),
        vllm=asked,
        vllm_safe=is_safe(asked),
        wasted=asked - least,
        widened=tuple(map(widened, block_sizes)),
    )


def first_overwrite(ratio: int, most_drafts: int, capacity: int) -> Overwrite | None:
    """Return a row that breaks the ring. None proves that no row does."""
    walk, period = _Walk(ratio, capacity), lcm(ratio, capacity)
    # The most harmful rows come first, so that an unsafe ring is soon known.
    rows = [(d, a) for d in range(most_drafts, -1, -1) for a in range(d + 1)]
    last = None
    for drafts, accepted in rows:
        for offset in range(period):
            walk.close_group(until=offset, period=period)
            if walk.faulty:
                return last or Overwrite(offset, 0, 0)
            last = Overwrite(offset, drafts, accepted)
            walk.row(1 + drafts, drafts, accepted)
    walk.close_group(until=0, period=period)
    return last if walk.faulty else None


class _Walk:
    """It feeds rows of one endless request, with one ring, to the worker and the sanitizer."""

    def __init__(self, ratio: int, capacity: int) -> None:
        ring = GroupSpec(kind="ring", compress_ratio=ratio, block_size=capacity)
        scenario = Scenario(config=Config(groups=(ring,), num_blocks=2))
        server = Server(scenario, resolve(scenario))
        self._sanitizer, self._worker = Sanitizer(server.start), server.workers[DEVICE]
        self._request = Request("r0", 0, 0, Tokens((), 0), prompt_length=1, max_tokens=ENDLESS)
        self._ratio, self._position, self._steps = ratio, 0, 0
        self.faulty = False

    def close_group(self, until: int, period: int) -> None:
        """Close the open group with a row that ends at the offset `until`."""
        closed = round_up(self._position + 1, self._ratio)
        self.row(closed + (until - closed) % period - self._position, drafts=0, accepted=0)

    def row(self, tokens: int, drafts: int, accepted: int) -> None:
        first = not self._steps
        row = Row(self._request, self._position, tokens, drafts, first, True, accepted)
        new_blocks = [NewBlocks(self._request, 0, 0, [1])] if first else []
        step = Step(self._steps, new_blocks=new_blocks, rows=[row], tokens=tokens)
        for event in self._worker.execute(step):
            self.faulty |= bool(self._sanitizer.apply(event))
        self._position += tokens - drafts + accepted
        self._steps += 1
