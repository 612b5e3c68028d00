"""These workloads aim at what a deployment's flags switch on."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from sim.caches.groups import Kind
from sim.config.calls import SLEEP, WAKE_UP
from sim.config.schema import Config, Scenario
from sim.engines.planning.plan import Features
from sim.search.choices import Choices
from sim.search.generate import APART, Edges, draw_requests
from sim.search.room import cut, groups_of, prompt_length
from sim.search.space import Document
from sim.trace.events import PREFILL

MOST_ROWS = 160
"""One prompt takes at most so many prefill chunks."""
MOST_SEQUENCES = 1024
DRAWN = 4
FULL_BATCH, ONE_TOKEN = "a full batch", "prompts of one token"
_ON_ONE_WORKER = ("config.decode_context_parallel_size", 1), ("config.pipeline_parallel_size", 1)
"""The stand-in model has these features only there."""


class Workload(NamedTuple):
    name: str
    requests: list[Document]
    pools: int = 0
    """After an ample pool, it runs on about so many that are a block short at some step."""
    settings: tuple[tuple[str, object], ...] = ()
    evicts: bool = False
    """It also runs on a pool that holds only its longest request."""


def workloads(scenario: Scenario, features: Features, has_connector: bool) -> Iterator[Workload]:
    """The prompts that a server seldom gets come last, so that a likelier fault is told first."""
    return _fitted(_likely(scenario, features, has_connector), scenario.config)


def last_workloads(config: Config) -> Iterator[Workload]:
    return _fitted(_rare(config), config)


def _fitted(due: Iterator[Workload], config: Config) -> Iterator[Workload]:
    return (one._replace(requests=within(one.requests, config)) for one in due)


def _likely(scenario: Scenario, features: Features, has_connector: bool) -> Iterator[Workload]:
    config = scenario.config
    is_remote = bool(scenario.transfer and scenario.transfer.source == PREFILL)
    yield Workload("shared prefixes, rejections and aborts", churn(config), 1)
    yield Workload("preemption", _outgrowing(config), 2)
    if features.max_loras or features.media or features.prompt_embeds:
        kinds = {
            "adapters": features.max_loras,
            "media": features.media,
            "embeddings": features.prompt_embeds,
        }
        name = ", ".join(kind for kind, is_on in kinds.items() if is_on)
        yield Workload(name, _with_features(churn(config), features), 0, _ON_ONE_WORKER)
    if features.sleep_mode and not is_remote:
        calls = [{"step": 3, "call": SLEEP}, {"step": 5, "call": WAKE_UP}]
        yield Workload("sleep", churn(config)[:6], 0, (("calls", calls), *_ON_ONE_WORKER))
    if has_connector:
        yield Workload("loads", _asked_again(config, is_remote), evicts=True)
    yield from (Workload("prefills that end inside a block", one) for one in _mid_block(config))
    if config.policy == "priority":
        yield from (Workload("preemption by priority", one, 8) for one in _overtaking(config))
    yield Workload(FULL_BATCH, _full_batch(config), 0, (("worker.cuda_graphs", False),))
    edges = Edges(groups_of(scenario), config.max_model_len)
    for seed in range(DRAWN):
        drawn = within(draw_requests(Choices.seeded(Random(seed)), edges, config, 3), config)
        yield Workload("random requests", [one for one in drawn if prompt_length(one) > 1], 1)


def _rare(config: Config) -> Iterator[Workload]:
    if config.policy == "priority" and config.prefix_caching:
        # Without a threshold, that timing needs a request to miss a step, which is hard to stage.
        threshold = (("config.long_prefill_token_threshold", 2 * _block(config)),)
        if config.chunked_prefill and not config.long_prefill_token_threshold:
            name = "preemption by priority, with a prefill threshold to provoke it"
            yield from (Workload(name, one, 8, threshold) for one in _overtaking(config, 2))
    decode = {"prompt": [[APART, 3]], "max_tokens": 12, "accept": [0]}
    tiny = {"prompt": [[2 * APART, 1]], "max_tokens": 6, "arrival": 3, "accept": [0]}
    yield Workload(
        ONE_TOKEN, [decode, tiny] if config.max_drafts else [{"prompt": [[1, 1]], "max_tokens": 3}]
    )


def longest(config: Config, length: int) -> list[Document]:
    """One request meets the model's length, and a second then finds its prefix."""
    first = {"prompt": [[APART, max(1, length - 3)]], "max_tokens": 8}
    again = {"prompt": [[APART, max(1, length - 2)]], "max_tokens": 2, "arrival": 2 * MOST_ROWS}
    return [first, again] if config.prefix_caching and length <= 8 * _row(config) else [first]


def churn(config: Config) -> list[Document]:
    """Return prompts that share a prefix and outgrow every window, with rejections and aborts."""
    block, reach, drafts = _block(config), _reach(config), config.max_drafts
    scripts = ([0], [drafts], [1, 0, drafts], [drafts // 2, drafts, 0, 0])
    requests = []
    for index, tail in enumerate((reach + 1, 3, block - 1, reach + block, 1, 2 * block + 5) * 2):
        prefix = [[1, reach + block + index % 3]] if index % 4 != 1 else []
        request = {
            "prompt": [*prefix, [(index + 1) * APART, max(2, tail)]],
            "max_tokens": 4 + min(2 * drafts, 12) + 4 * (index % 3),
            "arrival": index // 3 * 2,
            "priority": -(index % 3),
        }
        request |= {"accept": scripts[index % 4]} if drafts else {}
        request |= {"abort_step": index + 1} if index % 5 == 2 else {}
        requests.append(request)
    return within(requests, config)


def _overtaking(config: Config, blocks: int = 4) -> Iterator[list[Document]]:
    """An urgent request crosses a block boundary while a long prompt is computed in chunks."""
    block = _block(config)
    row = min(config.long_prefill_token_threshold or blocks * block, config.max_num_batched_tokens)
    # A window's blocks go back as the prompt is computed, so there it takes more to fill the pool.
    for rows, urgent in ((3, block), (4, block), (3, row - row % block)):
        filling = max(1, min(urgent - config.lookahead_slots, row))
        yield [
            {"prompt": [[APART, rows * row - 1]], "max_tokens": 2, "priority": 2},
            {"prompt": [[2 * APART, 2]], "max_tokens": 1, "priority": 2},
            {"prompt": [[3 * APART, filling]], "max_tokens": 2, "arrival": rows - 2},
        ]
    if config.prefix_caching:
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


def _mid_block(config: Config) -> Iterator[list[Document]]:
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


def _outgrowing(config: Config) -> list[Document]:
    """Requests that were all let in cross the end of a block, one after another."""
    length = max(2, 2 * _block(config) - config.max_drafts - 6)
    return [
        {"prompt": [[(index + 1) * APART, length + index]], "max_tokens": 12, "accept": [0, 1]}
        for index in range(5)
    ]


def _with_features(requests: list[Document], features: Features) -> list[Document]:
    """Requests with equal tokens differ in all else that the flags let them have."""
    for index, request in enumerate(requests):
        if features.max_loras and index % 3:
            request |= {"adapter": "xyz"[index % 4 % 3], "adapter_version": index // 8}
        if features.media and index % 2 == 0 and prompt_length(request) > 8:
            request["media"] = [{"start": 2, "count": 4, "id": "ab"[index // 2 % 2]}]
        elif features.prompt_embeds and index % 4 == 3:
            request["prompt_embeds"] = True
    return requests


def _asked_again(config: Config, is_remote: bool) -> list[Document]:
    """Prompts leave the pool and come back. They end at and beside the ends of blocks."""
    block, reach = _block(config), _reach(config)
    whole = reach + -reach % block + 8 * block
    lengths = whole, whole + 1, reach + 2 * block - 1
    requests: list[Document] = [
        {"prompt": [[(1 + index % 3) * APART, length]], "max_tokens": 3, "arrival": 8 * index}
        for index, length in enumerate(lengths * 2)
    ]
    requests[1] |= {"load_fails": True} if is_remote else {}
    return requests


def _full_batch(config: Config) -> list[Document]:
    count = min(config.max_num_seqs + 1, MOST_SEQUENCES)
    return [
        {"prompt": [[(index + 1) * APART, 2 + index % 3]], "max_tokens": 2 + index % 2}
        for index in range(count)
    ]


def within(requests: list[Document], config: Config) -> list[Document]:
    """Cut each prompt to fit the model's length, and to take at most MOST_ROWS chunks."""
    most = min(config.max_model_len - 1, most_tokens(config))
    return [one | {"prompt": cut(one["prompt"], most)} for one in requests]


def most_tokens(config: Config) -> int:
    return MOST_ROWS * _row(config)


def _row(config: Config) -> int:
    return min(config.long_prefill_token_threshold or 1 << 30, config.max_num_batched_tokens)


def _reach(config: Config) -> int:
    return max(_block(config), *(group.window or group.chunk or 0 for group in config.groups))


def _block(config: Config) -> int:
    """Return the largest attention block, as the scheduler has it."""
    sizes = (group.block_size or 1 for group in config.groups if group.is_attention)
    return max(sizes, default=16) * config.decode_context_parallel_size
