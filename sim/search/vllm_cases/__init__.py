"""Generate a case for vLLM's own worker: an engine that a user could start, and then its traffic.

The engine does not depend on the traffic, so that one engine can serve several cases.
"""

from collections.abc import Sequence
from math import gcd

from sim.caches.groups import Group, Kind, ceil_div
from sim.config.limits import MAX_BLOCKS
from sim.config.load import parse
from sim.config.schema import Config
from sim.config.transfer import SIMPLE
from sim.errors import Refusal
from sim.search.choices import Choices
from sim.search.generate import (
    APART,
    MAX_REQUESTS,
    Edges,
    draw_caching,
    draw_requests,
    within_pages,
)
from sim.search.layouts import draw_switches, tables_of
from sim.search.room import cut, groups_of, prompt_length
from sim.search.runner import connector_of
from sim.search.space import Document, Space
from sim.search.vllm_cases.identities import draw_identities
from sim.search.vllm_cases.models import draw_groups, draw_kernel
from sim.search.vllm_cases.rare import draw_rare_setting
from sim.search.vllm_cases.transfers import draw_loads, draw_prefill_blocks, draw_transfer
from sim.trace.events import HOST, PREFILL
from sim.trace.tokens import Tokens

_ENGINE_ARGS: tuple[Document, ...] = (
    {"enable_kv_cache_events": True, "kv_cache_metrics": True},
    {"enable_kv_cache_events": True},
    {"disable_hybrid_kv_cache_manager": True},
    {"cache_aware_admission_window": 4, "cache_aware_admission_threshold": 0.0},
    {"enable_mamba_shared_prefix_checkpoint": True, "long_prefill_token_threshold_adaptive": True},
    {"max_num_inflight_kv_loads": 1, "max_async_kv_loads_per_step": 1, "max_num_active_seqs": 1},
    {"prefill_schedule_interval": 2},
    {"async_scheduling_depth": 3},
)
"""A case is skipped on a release that lacks one of its options."""


class _Lengths(Edges):
    """A worker also goes wrong on a prompt that looks like a decode row, and on the longest."""

    def __init__(self, groups: Sequence[Group], config: Config) -> None:
        super().__init__(groups, config.max_model_len)
        self._short = 1, min(1 + config.max_drafts, config.max_model_len - 1)

    def length(self, choose: Choices, stretch: int = 1) -> int:
        kind = choose.between(0, 7)
        if kind == 7:
            return choose.pick(self._short)
        if kind == 6:
            return max(1, self._limit - choose.between(1, 8))
        return super().length(choose, min(stretch, 2))


def keeps_its_engine(document: Document) -> bool:
    """A prefill node, and a connector with a thread, are started afresh for each case."""
    transfer = document.get("transfer") or {}
    return transfer.get("source") != PREFILL and transfer.get("connector") != SIMPLE


def generate_for_vllm(choose: Choices, space: Space) -> Document:
    """It raises `BadValue` if the pinned keys do not go with what was drawn."""
    scenario = parse(document := space.pin(_draw_engine(choose, space)))
    try:
        groups = groups_of(scenario)
    except Refusal:
        return document | {"requests": [{"prompt": [[1, 1]], "max_tokens": 1}]}
    document["kernel"] = within_pages(document["kernel"], groups)
    draw_caching(choose.part("details"), groups, scenario.config, config := document["config"])
    if (
        any(group.aligned for group in groups)
        and config.get("retention_interval")
        and choose.odds(5, 6)
    ):
        config["retention_interval"] = "dense"  # Later releases refuse a number beside Mamba.
    longest = max((one.block_size for one in groups if one.is_attention or one.aligned), default=4)
    reach = max(longest, *(group.window or group.chunk for group in groups))
    config |= _draw_limits(
        choose.part("limits"),
        longest,
        reach,
        scenario.config.max_drafts,
        scenario.config.chunked_prefill,
    )
    options = parse(space.pin(document)).config
    least = _least_blocks(groups, options)
    spare = choose.part("pool").pick((0, 0, 1, 2, least // 2, least, 3 * least, 1, 0, -1))
    least_requests = choose.part("traffic size").pick((1, 1, 1, 3))
    if choose.part("busy").odds(2 if scenario.worker.cuda_graphs else 1, 4):
        # Only a batch of several rows is padded, or has several copies.
        spare, least_requests = 3 * least, 3
        config["max_num_seqs"] = choose.pick((4, MAX_REQUESTS))
    config["num_blocks"] = min(max(2, 1 + least + spare), MAX_BLOCKS)
    has_connector = bool(scenario.transfer or connector_of(space.engine))
    document["requests"] = draw_requests(choose, _Lengths(groups, options), options, least_requests)
    is_store = has_connector and (not scenario.transfer or scenario.transfer.source == HOST)
    if choose.part("traffic again").odds(7 if is_store else 1, 8):
        document["requests"] += _ask_again(choose, document["requests"], options.max_model_len)
    draw_identities(choose, space, document, longest)
    draw_loads(choose, scenario, document, least)
    if options.max_drafts or has_connector:
        document["seed"] = choose.part("timing").between(0, 99)
    return space.pin(document)


def _ask_again(choose: Choices, earlier: list[Document], limit: int) -> list[Document]:
    """Push the earlier prompts out of the pool with long ones, and then ask for them again."""
    arrival, later = earlier[-1].get("arrival", 0), list[Document]()
    longest = sorted(earlier, key=prompt_length, reverse=True)
    for is_new in [True] * choose.between(1, 2) + [False] * choose.between(1, 3):
        own = (len(earlier) + len(later) + 1) * APART
        prompt = [[own, limit - choose.between(1, 2)]]
        if not is_new:
            first = choose.pick([longest[0], *longest])
            output = [first["out_base"], choose.pick((0, first["max_tokens"]))]
            prompt = cut([*first["prompt"], output, [own, choose.between(0, 2)]], limit - 1)
            if choose.odds(1, 6):  # Its later blocks have the same tokens, after another prefix.
                length = choose.pick((4, 8, 16))
                head = cut(choose.pick(earlier + later)["prompt"], length)
                tail = Tokens([(token, count) for token, count in prompt], own)
                prompt = [*head, *map(list, tail.runs(length, limit - 1))]
        arrival += choose.pick((0, 1, 2, 6))
        about = {"max_tokens": choose.between(1, 3), "out_base": own + APART // 2}
        later.append({"prompt": prompt, **about, "arrival": arrival})
    return later


def _draw_engine(choose: Choices, space: Space) -> Document:
    config: Document = draw_switches(choose.part("switches")) | {"num_blocks": 2}
    config.pop("defer_block_free", None)  # vLLM decides it, by its connector.
    if choose.odds(1, 3):  # It is vLLM's default.
        config["async_scheduling"] = True
    document: Document = {"config": config}
    if not connector_of(space.engine) and (
        transfer := draw_transfer(choose.part("transfer"), space)
    ):
        document["transfer"] = transfer
    if document.get("transfer", {}).get("source") == HOST:
        config["prefix_caching"] = True
    caching = bool(space.pinned.get("config.prefix_caching", config.get("prefix_caching")))
    if (groups := space.pinned.get("config.groups")) is None:
        config["groups"] = groups = draw_groups(choose.part("groups"), caching)
        has_connector = "transfer" in document or connector_of(space.engine)
        if has_connector and any(group["kind"] == Kind.MAMBA for group in groups):
            groups[0].pop("mla", None)  # The stand-in model cannot have all three.
    sizes = [size for one in tables_of(groups) if isinstance(size := one.get("block_size"), int)]
    has_states = any(one.get("kind") == Kind.MAMBA for one in tables_of(groups))
    if has_states and sizes and isinstance(drafting := config.get("speculative"), dict):
        drafting["k"] = max(1, min(drafting["k"], min(sizes) - 1))  # A real block is far longer.
    kinds = {one.get("kind") for one in tables_of(groups)}
    # Releases differ in the other models for which they refuse it.
    matches = choose.part("matching").odds(6 if kinds == {Kind.FULL, Kind.MAMBA} else 1, 10)
    if matches and caching and has_states and sizes and gcd(*sizes) % 2 == 0:
        config["prefix_match_unit"] = choose.pick((gcd(*sizes) // 2, 2))
    draw_prefill_blocks(choose.part("prefill"), sizes, document.get("transfer", {}))
    document["kernel"] = draw_kernel(choose.part("kernel"), sizes, tables_of(groups))
    if choose.part("graphs").odds(1, 3):
        document["worker"] = {"cuda_graphs": True}
    if choose.part("engine args").odds(1, 4):
        config["engine_args"] = dict(choose.pick(_ENGINE_ARGS))
    if space.wide:
        draw_rare_setting(choose.part("rare setting"), document)
    return document


def _draw_limits(
    choose: Choices, block_size: int, reach: int, drafts: int, is_chunked: bool
) -> Document:
    """The limits are so low that requests reach the model's length, and fill the batch."""
    length = reach + block_size * choose.between(2, 6) + choose.pick((0, 0, 1, -1, 3))
    least = max(2 * (drafts + 1), ceil_div(length, 8))
    budget = choose.pick(
        (length, 2 * length, block_size, 2 * block_size, 2 * block_size + 1, 3 * block_size - 1)
    )
    limits = {
        "max_model_len": length,
        "max_num_batched_tokens": max(budget, least, 0 if is_chunked else length),
        "max_num_seqs": choose.pick((MAX_REQUESTS, 4, 4, 3, 2, 1)),
    }
    if is_chunked and choose.odds(1, 4):
        limits["long_prefill_token_threshold"] = max(
            drafts + 1, block_size + choose.pick((0, 1, block_size))
        )
    return limits


def _least_blocks(groups: Sequence[Group], config: Config) -> int:
    """Estimate the smallest pool that vLLM accepts. It has the last word on that itself."""
    in_flight = config.max_num_batched_tokens * (1 + config.async_scheduling)
    total = 0
    for group in groups:
        if group.kind == Kind.MAMBA:
            total += 1 + group.aligned + group.speculative_blocks + bool(group.checkpoint_alignment)
        else:
            total += group.most_blocks(in_flight, config.max_model_len)
    if config.lookahead_slots and [group.kind for group in groups] != [Kind.FULL]:
        sizes = (group.block_size for group in groups if group.is_attention or group.aligned)
        total += ceil_div(
            config.max_model_len, max(sizes, default=16)
        )  # This is EAGLE's own group.
    return total
