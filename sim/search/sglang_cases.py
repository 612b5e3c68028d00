"""Generate a case for SGLang: a server that a user could start, and traffic that fills it."""

from sim.caches.groups import Kind, ceil_div, round_up
from sim.config.load import parse
from sim.config.rules import BadValue
from sim.config.schema import Config
from sim.engines.sglang.plan import (
    DEFAULT_PAGE_SIZE,
    EVICTION_INTERVAL,
    TREE_CORE,
    UNIFIED_TREE,
    chunk_of,
)
from sim.search.choices import Choices
from sim.search.generate import APART, MAX_REQUESTS
from sim.search.identities import (
    ONE_IN,
    draw_adapters,
    draw_calls,
    draw_media,
    draw_salts,
    draw_weights,
)
from sim.search.room import cut, end_of, prompt_length
from sim.search.space import Document, Space
from sim.trace.events import HOST

SPARE_TOKENS = 7
"""SGLang turns away a prompt that comes closer than this to the size of its pool or context."""
_OPTIONS: tuple[Document, ...] = (
    {"enable_mixed_chunk": True},
    {"enable_mixed_chunk": True},
    {"schedule_policy": "lpm"},
    {"schedule_policy": "lof"},
    {"radix_eviction_policy": "lfu"},
    {"radix_eviction_policy": "slru"},
    {"prefill_max_requests": 1},
)


def generate_for_sglang(choose: Choices, space: Space) -> Document:
    """It raises `BadValue` if the pinned keys do not go with what was drawn."""
    document = _draw_server(choose, space)
    scenario = parse(space.pin(document))
    config = scenario.config
    page = config.groups[0].block_size or DEFAULT_PAGE_SIZE
    marks = marks_of(config)
    document["requests"] = draw_requests(choose, config, marks, bool(scenario.transfer))
    _draw_limits(choose.part("limits"), document, config, page, max(marks))
    if scenario.transfer:
        blocks = space.pinned.get("config.num_blocks", document["config"]["num_blocks"])
        document["transfer"]["num_blocks"] = blocks * choose.pick((2, 2, 3, 8)) + 2
    if config.max_drafts or scenario.transfer:
        document["seed"] = choose.part("timing").between(0, 99)
    _draw_identities(choose, document)
    return space.pin(document)


def _draw_identities(choose: Choices, document: Document) -> None:
    requests = document["requests"]
    if choose.part("traffic adapters").odds(1, 2 * ONE_IN):
        draw_adapters(choose, requests, may_wait=False)
    if choose.part("traffic salts").odds(1, ONE_IN):
        draw_salts(choose, requests)
    if choose.part("traffic weights").odds(1, 2 * ONE_IN):
        draw_weights(choose, requests)
    if choose.part("traffic media").odds(1, 2 * ONE_IN):
        draw_media(choose, requests, longest=choose.pick((2, 8, 10)))
    resets, sleeps = choose.part("traffic calls").odds(1, ONE_IN), choose.odds(1, ONE_IN)
    if resets or sleeps:
        document["calls"] = draw_calls(choose, requests, resets, sleeps)


def marks_of(config: Config) -> list[int]:
    """Return the lengths at whose multiples something happens to a request."""
    page = config.groups[0].block_size or DEFAULT_PAGE_SIZE
    marks = [max(page, 8), *(group.window for group in config.groups if group.window)]
    return marks + 2 * [chunk_of(group) for group in config.groups if group.kind == Kind.MAMBA]


def tokens_for(requests: list[Document], config: Config) -> tuple[int, int]:
    """Return the context that the longest request needs, and the pool that holds it alone."""
    page, options = config.groups[0].block_size or DEFAULT_PAGE_SIZE, config.engine_args or {}
    nodes = options.get("speculative_num_draft_tokens", config.max_drafts and config.max_drafts + 1)
    topk, end = options.get("speculative_eagle_topk", 1), max(map(end_of, requests))
    drafts = 2 * max(nodes, topk * round_up(config.max_drafts + page - 1, page) * (topk > 1))
    return end + SPARE_TOKENS + drafts, round_up(end + max(SPARE_TOKENS, drafts), page) + 2 * page


def has_room(document: Document) -> bool:
    """Say whether the pools hold each request alone, with all that SGLang reserves beside it."""
    try:
        config = parse({**document, "requests": []}).config
    except BadValue:
        return True  # Its run names what is wrong with it.
    if not document.get("requests"):
        return True
    page, options = config.groups[0].block_size or DEFAULT_PAGE_SIZE, config.engine_args or {}
    tokens, least = (config.num_blocks - 1) * page, tokens_for(document["requests"], config)[1]
    for window in filter(None, (group.window for group in config.groups)):
        unfreed = options.get(EVICTION_INTERVAL, 128) + config.max_num_batched_tokens
        if tokens * options.get("swa_full_tokens_ratio", 0.8) < min(least, window + unfreed):
            return False
    return tokens >= least


def _draw_server(choose: Choices, space: Space) -> Document:
    page = choose.part("groups").pick((1, 4, 1, 2, 4, 8, 16))
    groups: list[Document] = [{"kind": "full", "block_size": page}]
    kind = choose.pick((None, None, Kind.SLIDING, Kind.MAMBA))
    if kind == Kind.SLIDING:
        window = max(page, 4) * choose.between(1, 3) + choose.pick((0, 1, -1, 2))
        groups.append({"kind": "sliding", "block_size": page, "window": window})
    if kind == Kind.MAMBA:
        chunk = choose.pick((16, 16, max(page, 8), 64))
        interval = chunk * choose.pick((1, 1, 2))
        groups.append({"kind": "mamba", "block_size": interval, "checkpoint_alignment": chunk})
    config: Document = {"groups": groups, "num_blocks": 2, "engine_args": {}}
    document: Document = {"config": config}
    config["prefix_caching"] = not choose.part("switches").odds(1, 8)
    config["async_scheduling"] = choose.odds(2, 3)
    config["policy"] = "priority" if choose.odds(1, 8) else "fcfs"
    if (choose.part("transfer").odds(1, 3) and config["prefix_caching"]) or space.holds("transfer"):
        config["prefix_caching"] = True
        document["transfer"] = {
            "source": HOST,
            "latency": choose.pick(([1, 3], 1, [1, 8], [1, 3], 1, [8, 24])),
        }
    if choose.part("drafts").odds(1, 3) or space.holds("config.speculative"):
        config["speculative"] = {
            "k": choose.pick((1, 2, 3, 4, 2, 3, 7)),
            "method": choose.pick(("ngram", "eagle")),
        }
    if not space.pinned.get("config.prefix_caching", True):
        document.pop("transfer", None)
    pinned = parse(space.pin(document))
    config["engine_args"] = _draw_options(
        choose.part("options"), pinned.config, "transfer" in document
    )
    return document


def _draw_options(choose: Choices, config: Config, has_host: bool) -> Document:
    """By default, SGLang admits too few requests to retract one, and frees windows seldom."""
    kinds, options = {group.kind for group in config.groups}, Document()
    if choose.odds(3, 4):
        options["schedule_conservativeness"] = 0.01
    if choose.odds(1, 2):
        options[TREE_CORE] = "python"
    if choose.odds(1, 4):  # Until 0.5.16, this chose between two trees.
        options[UNIFIED_TREE] = 1
    if choose.odds(1, 3):
        options |= choose.pick(_OPTIONS)
    if config.policy == "priority":
        options.pop("schedule_policy", None)
        options["priority_scheduling_preemption_threshold"] = 0
    if has_host and choose.odds(1, 2):
        options["hicache_write_policy"] = choose.pick(("write_back", "write_through_selective"))
    if Kind.SLIDING in kinds:
        options[EVICTION_INTERVAL] = choose.pick((1, 4, 4, 128))
        options["swa_full_tokens_ratio"] = choose.pick((1.0, 0.8, 0.5))
    if (
        Kind.MAMBA in kinds
        and config.prefix_caching
        and config.async_scheduling
        and choose.odds(1, 4)
    ):
        options["mamba_radix_cache_strategy"] = "extra_buffer_lazy"
    # SGLang takes n-gram trees in longer pages only with FlashInfer.
    may_branch = config.lookahead_slots or config.groups[0].block_size == 1
    if config.max_drafts and may_branch and choose.odds(1, 2):
        options["speculative_num_draft_tokens"] = config.max_drafts + choose.between(1, 2)
        name = (
            "speculative_eagle_topk"
            if config.lookahead_slots
            else "speculative_ngram_max_bfs_breadth"
        )
        options[name] = choose.between(2, 3)
    return options


def draw_requests(
    choose: Choices, config: Config, marks: list[int], has_host: bool
) -> list[Document]:
    """Prompts branch off from earlier ones, or repeat them once others may have evicted them."""
    choose.part("traffic")
    count = choose.between(4 if has_host else 3, MAX_REQUESTS + 2 * has_host)
    gap, longest_output = choose.pick((0, 1, 2, 4, 8)), choose.pick((3, 6, 12, 12, 24))
    aborts, stops = choose.odds(1, 4), choose.odds(1, 4)
    evicts = choose.odds(3 if has_host else 1, 4)
    rushes = evicts and choose.odds(1, 3)
    requests: list[Document] = []

    def length(least: int = 0) -> int:
        multiple = choose.between(least, 3)
        return max(1, choose.pick(marks) * multiple + choose.pick((0, 1, -1, -2, 2, 3, 5, -4)))

    for index in range(count):
        own, arrival = (index + 1) * APART, requests[-1]["arrival"] if requests else 0
        choose.part(f"request {index}")
        prompt, arrival = (
            [[own, length(2 * evicts)]],
            arrival + choose.between(0, gap) * bool(index),
        )
        if rushes and index == 1:  # One prompt goes on from another, and both come back at once.
            prompt = cut([*requests[0]["prompt"], *prompt], 4 * max(marks) + 8)
        if rushes and index in (1, 2, 3):
            arrival += requests[-1]["max_tokens"] + 4
        if requests and (index >= 3 if evicts else choose.odds(2, 3)):
            other = choose.pick(requests[: 2 if rushes else index - 1] if evicts else requests)
            history = [*other["prompt"], [other["out_base"], other["max_tokens"]]]
            shared = choose.pick((prompt_length(other), end_of(other), length()))
            prompt = cut(
                [*cut(history, shared), [own, choose.pick((1, 0, length()))]], 4 * max(marks) + 8
            )
            if rushes and index > 3:
                arrival = requests[3]["arrival"]
            elif shared == end_of(other):  # The next turn of a conversation waits for the answer.
                arrival = max(
                    arrival, other["arrival"] + other["max_tokens"] + choose.between(0, 8)
                )
        request: Document = {"prompt": prompt, "max_tokens": choose.between(1, longest_output)}
        request |= {"out_base": own + APART // 2, "arrival": arrival}
        requests.append(request)
        if stops and choose.odds(1, 2):  # Unlike the last token, a stop token is not foreseen.
            request["stop_after"] = choose.between(1, request["max_tokens"])
        if aborts and choose.odds(1, 2):
            request["abort_step"] = request["arrival"] + choose.between(0, 8)
        if config.policy == "priority":
            request["priority"] = choose.pick((-index, choose.between(0, 2)))
    return requests


def _draw_limits(choose: Choices, document: Document, config: Config, page: int, mark: int) -> None:
    """Each pool holds the longest request alone, and seldom all requests at once."""
    ends, options = [end_of(one) for one in document["requests"]], config.engine_args or {}
    context, least = tokens_for(document["requests"], config)
    tokens = least + choose.pick((0, 0, 0, page, least // 4, least // 2, sum(ends) // 2))
    budget = round_up(choose.pick((mark, mark, 2 * mark, 3 * mark, least)), page)
    limits = {
        "max_model_len": context + choose.pick((0, 1, 64)),
        "max_num_batched_tokens": budget,
        "max_num_seqs": choose.pick((MAX_REQUESTS, 4, 4, 3, 2)),
    }
    if choose.odds(1, 8):  # The context cuts the longest outputs short.
        prompts = [one | {"max_tokens": 1} for one in document["requests"]]
        shortest = tokens_for(prompts, config)[0]
        limits["max_model_len"] = choose.between(shortest, max(shortest, max(ends)))
    if ratio := options.get("swa_full_tokens_ratio"):
        tokens = max(tokens, int((least + budget + mark) / ratio) + page)
        if choose.odds(1, 4) and options.get(EVICTION_INTERVAL, 128) <= 4 and not config.max_drafts:
            # The window pool holds a few windows and chunks, and perhaps no whole prompt.
            few = 2 * round_up(mark + 4, page) + budget * choose.between(1, 3) + 2 * page
            document["config"]["engine_args"]["swa_full_tokens_ratio"] = min(
                1, (few + 0.5) / tokens
            )
    if any(group.kind == Kind.MAMBA for group in config.groups):
        states = choose.pick((5, 6, 10, 15, 30))
        document["config"]["engine_args"]["max_mamba_cache_size"] = states
    document["config"] |= limits | {"num_blocks": 1 + ceil_div(tokens, page)}
