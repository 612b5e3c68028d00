"""This module runs awkward workloads on one configuration, with pools that are a block short."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from random import Random

from sim.caches.groups import Kind
from sim.config.limits import MAX_BLOCKS
from sim.config.load import parse
from sim.config.overrides import assign
from sim.config.schema import Config
from sim.engines.layout import Layout, resolve
from sim.findings import FindingKind
from sim.result import Result
from sim.search.choices import Choices
from sim.search.generate import APART, Edges, draw_requests
from sim.search.room import cut, needs_of, prompt_length
from sim.search.runner import watched_run
from sim.search.space import Document

POOLS = 5
"""A workload runs on about this many tight pools, after an ample one."""
MOST_ROWS = 256
MOST_BLOCKS = 40_000
"""One prompt takes at most MOST_ROWS prefill chunks, and at most this many blocks."""


@dataclass
class Stress:
    """This sums up the runs so far. They end at the first finding."""

    document: Document
    result: Result
    """`document` gave this. It is the run with the finding, or else the first on a tight pool."""
    runs: int = 0
    work: int = 0
    paths: Counter[str] = field(default_factory=Counter)


def stress(
    base: Document, work: int, first: Iterable[list[Document]] = (), own_pool: bool = False
) -> Stress:
    """Run the fixed workloads, and then random ones until `work` is spent. It raises `Refusal`.

    Work is counted and not timed, so that every machine gives the same verdict. With `own_pool`,
    the longest request also runs on the pool that `base` has.
    """
    scenario = parse(base)
    config, layout = scenario.config, resolve(scenario)
    fixed = [*first, churn(config), *_overtaking(config), *_ending_mid_block(config)]
    fixed += _longest(config) if work else ()
    done = Stress(base, watched_run(scenario, "builtin", lambda step: None))
    for requests in _longest(config) if own_pool else ():
        if not done.result.findings:
            _run({**base, "requests": _within(requests, config)}, config.num_blocks, done, False)
    drawn = _drawn(config, layout)
    while not done.result.findings and (fixed or done.work < work):
        requests = fixed.pop(0) if fixed else next(drawn)
        _squeeze({**base, "requests": _within(requests, config)}, done)
    return done


def _squeeze(document: Document, done: Stress) -> None:
    """Run a workload on an ample pool, and then on pools too small for one of its steps."""
    needs = needs_of(document)
    in_use = _run(document, 1 + 2 * sum(needs), done, may_stall=False)
    # The null block is not counted in a step's use, so each of these is one block short of it.
    short = sorted({blocks for blocks in in_use if blocks > 1} | {1 + max(needs)})
    if len(short) > 2 * POOLS:
        short = [blocks for blocks in short if blocks > max(needs)]
        short = sorted({short[place * (len(short) - 1) // (POOLS - 1)] for place in range(POOLS)})
    for pool in sorted(short, key=lambda blocks: blocks <= max(needs)):
        if not done.result.findings:
            _run(document, pool, done, may_stall=pool <= max(needs))


def _run(document: Document, pool: int, done: Stress, may_stall: bool) -> list[int]:
    """Run a workload on `pool` blocks, and return how many were in use at each step.

    A pool that `may_stall` stands for what a busy server has left, so a stall there is no fault.
    """
    document = assign(document, "config.num_blocks", min(pool, MAX_BLOCKS))
    scenario, in_use = parse(document), list[int]()
    result = watched_run(scenario, "builtin", lambda step: in_use.append(step.blocks_in_use))
    only_stalls = result.kinds == [FindingKind.STALL]
    if (result.findings or done.runs < 2) and not (may_stall and only_stalls):
        done.document, done.result = document, result
    done.runs += 1
    per_step = (40 + 2 * scenario.config.max_drafts) * (1 + len(result.groups))
    done.work += per_step * (5 + len(in_use)) + 4 * max(in_use, default=0)
    done.paths.update(result.paths)
    return in_use


def churn(config: Config) -> list[Document]:
    """Return prompts that share a prefix and outgrow every window, with rejections and aborts."""
    block = _block(config)
    reach = max(block, *(group.window or group.chunk or 0 for group in config.groups))
    drafts = config.max_drafts
    scripts = ([0], [drafts], [1, 0, drafts], [drafts // 2, drafts, 0, 0])
    requests = []
    for index, tail in enumerate((reach + 1, 3, block - 1, reach + block, 1, 2 * block + 5) * 2):
        prefix = [[1, reach + block + index % 3]] if index % 4 != 1 else []
        request = {
            "prompt": [*prefix, [(index + 1) * APART, max(1, tail)]],
            "max_tokens": 8 + min(3 * drafts, 16) + 7 * (index % 3),
            "arrival": index // 3 * 2,
            "priority": -(index % 3),
        }
        request |= {"accept": scripts[index % 4]} if drafts else {}
        request |= {"abort_step": index + 1} if index % 5 == 2 else {}
        requests.append(request)
    return _within(requests, config)


def _overtaking(config: Config) -> Iterator[list[Document]]:
    """An urgent request crosses a block boundary while a long prompt is computed in chunks."""
    block = _block(config)
    row = min(config.long_prefill_token_threshold or 4 * block, config.max_num_batched_tokens)
    # A window's blocks go back as the prompt is computed, so there it takes more to fill the pool.
    for rows, urgent in ((3, block), (4, block), (3, row - row % block)):
        filling = max(1, min(urgent - config.lookahead_slots, row))
        yield [
            {"prompt": [[APART, rows * row - 1]], "max_tokens": 2, "priority": 2},
            {"prompt": [[2 * APART, 1]], "max_tokens": 1, "priority": 2},
            {"prompt": [[3 * APART, filling]], "max_tokens": 2, "arrival": rows - 2},
        ]
    if config.policy == "priority":
        # The victim's decode row fills a block, and a later turn of its conversation hits that.
        victim, answer = [APART, 2 * block - 2], [4 * APART, 2]
        slow: Document = {"max_tokens": 8, "out_base": answer[0], "priority": 2}
        slow |= {"accept": [0]} if config.max_drafts else {}
        urgent = max(1, block - config.lookahead_slots)
        yield [
            {"prompt": [victim], **slow},
            {"prompt": [[2 * APART, urgent]], "max_tokens": 2, "arrival": 1},
            {"prompt": [victim, answer, [3 * APART, 1]], "max_tokens": 1, "arrival": 3},
        ]


def _ending_mid_block(config: Config) -> Iterator[list[Document]]:
    """The token budget ends a prefill inside a Mamba block, which a later request then hits."""
    block, budget = _block(config), config.max_num_batched_tokens
    if config.prefix_caching and any(group.kind == Kind.MAMBA for group in config.groups):
        yield [
            {"prompt": [[APART, max(1, budget - block // 2)]], "max_tokens": 1},
            {"prompt": [[2 * APART, block + 2]], "max_tokens": 1},
            {"prompt": [[2 * APART, block + 4]], "max_tokens": 1, "arrival": 8},
        ]
        # The first prompt's tail makes the second's aligned row leave room for an urgent one.
        for rows in (2, 3, 4) if config.policy == "priority" else ():
            long = rows * (budget - budget % block) - 2 * block + 1
            urgent = max(1, block - 1 - config.max_drafts)
            yield [
                {"prompt": [[APART, block + (budget + 1) % block]], "max_tokens": 1, "priority": 1},
                {"prompt": [[2 * APART, max(1, long)]], "max_tokens": 2, "priority": 2},
                {"prompt": [[3 * APART, urgent]], "max_tokens": 4, "arrival": 1},
            ]


def _longest(config: Config) -> Iterator[list[Document]]:
    """One prompt takes several batches beside a decode, and another meets the model length."""
    several = 2 * config.max_num_batched_tokens + 1
    decode = {"prompt": [[1, _block(config) - 1 or 1]], "max_tokens": 8}
    sizes = [group.block_size for group in config.groups if group.block_size]
    for length, others in ((several, [decode]), (max(1, config.max_model_len - 3), [])):
        if sum(length // size for size in sizes) <= MOST_BLOCKS:
            yield [*others, {"prompt": [[APART, length]], "max_tokens": 8}]


def _drawn(config: Config, layout: Layout) -> Iterator[list[Document]]:
    edges = Edges(layout.groups, config.max_model_len)
    for seed in count():
        yield draw_requests(Choices.seeded(Random(seed)), edges, config)


def _within(requests: list[Document], config: Config) -> list[Document]:
    """Cut each prompt to fit the model length, and to take at most MOST_ROWS chunks."""
    row = min(config.long_prefill_token_threshold or 1 << 30, config.max_num_batched_tokens)
    longest = min(config.max_model_len - 1, MOST_ROWS * row)
    return [
        one | {"prompt": cut(one["prompt"], longest)} if prompt_length(one) > longest else one
        for one in requests
    ]


def _block(config: Config) -> int:
    """Return the largest attention block. A Mamba block may stand for a whole request."""
    return max((group.block_size or 1 for group in config.groups if group.is_attention), default=16)
