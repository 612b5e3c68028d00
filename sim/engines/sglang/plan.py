"""Turn a scenario into SGLang's arguments, and name the keys that have no counterpart there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sim.caches.groups import Kind
from sim.config.schema import Config, GroupSpec, Scenario
from sim.trace.events import HOST

DEFAULT_PAGE_SIZE = 16
"""A group without a `block_size` has this on every engine."""
MAMBA_CHUNK = 64
"""Unless its group says otherwise, a prefill has a state after every so many tokens of a row."""
TRACK_INTERVAL = 256
"""Likewise, a decode keeps a state after every so many tokens."""
EVICTION_INTERVAL = "SGLANG_SWA_EVICTION_INTERVAL"
TREE_CORE = "SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND"
UNIFIED_TREE = "SGLANG_ENABLE_UNIFIED_RADIX_TREE"
FREE_OUT_OF_WINDOW = "SGLANG_OPT_UNIFIED_CACHE_FREE_OUT_OF_WINDOW_SLOTS"
VARIABLES = EVICTION_INTERVAL, TREE_CORE, UNIFIED_TREE, FREE_OUT_OF_WINDOW
"""`engine_args` may set these environment variables too."""
ARGUMENTS = (
    *("schedule_policy", "schedule_conservativeness", "radix_eviction_policy", "retraction_policy"),
    *("enable_mixed_chunk", "max_prefill_tokens", "prefill_max_requests"),
    *("priority_scheduling_preemption_threshold", "disable_priority_preemption"),
    *("swa_full_tokens_ratio", "disable_hybrid_swa_memory", "hicache_write_policy"),
    *("max_mamba_cache_size", "mamba_radix_cache_strategy", "mamba_max_states_per_path"),
    *(
        "speculative_eagle_topk",
        "speculative_num_draft_tokens",
        "speculative_ngram_max_bfs_breadth",
    ),
)
"""`engine_args` may set these. Others might start servers, or need kernels with no stand-in."""

FOLLOWED = (
    *(f"config.{key}" for key in ("num_blocks", "max_model_len", "max_num_*", "prefix_caching")),
    *(f"config.{key}" for key in ("chunked_prefill", "policy", "async_scheduling")),
    *(f"config.speculative.{key}" for key in ("k", "method=eagle", "accept")),
    *(f"config.groups.*.kind={kind}" for kind in (Kind.FULL, Kind.SLIDING, Kind.MAMBA)),
    *(f"config.groups.*.{key}" for key in ("block_size", "window", "layers", "mode", "dtype")),
    *(f"config.groups.*.{key}" for key in ("kv_heads", "head_size", "state_bytes")),
    *(f"config.groups.*.{key}" for key in ("checkpoint_alignment", "mla")),
    *(f"config.engine_args.{name}" for name in (*ARGUMENTS, *VARIABLES)),
    *(f"transfer.{key}" for key in (f"source={HOST}", "num_blocks", "latency")),
    *(f"requests.*.{key}" for key in ("stop_after", "priority", "abort_step", "accept", "salt")),
    *(f"requests.*.{key}" for key in ("weights", "adapter", "adapter_version", "media")),
    "calls",
)
"""Formats and the sizes of heads change no address in SGLang, whose pools each have one kind."""
ENCODER = "the encoder of media, and its cache of embeddings"
"""It does not run, since the stand-in model has none."""
_LAYOUTS = {Kind.FULL}, {Kind.FULL, Kind.SLIDING}, {Kind.FULL, Kind.MAMBA}


@dataclass(frozen=True)
class Plan:
    arguments: dict[str, Any]
    """These are SGLang's options, under the names that its `ServerArgs` has for them."""
    variables: dict[str, str]
    groups: dict[str, GroupSpec]
    """Each stands under its kind."""
    page_size: int

    @property
    def flags(self) -> list[str]:
        words = []
        for name, value in self.arguments.items():
            if value is not False:
                words += ["--" + name.replace("_", "-"), *[str(value)] * (value is not True)]
        return words


def beyond_the_pools(config: Config) -> Iterator[str]:
    """SGLang has one page size and one format, and one pool for each kind of cache."""
    kinds = [group.kind for group in config.groups]
    if len(set(kinds)) < len(kinds) or set(kinds) not in _LAYOUTS:
        yield f"config.groups = {' + '.join(kinds)} (it takes full, with one sliding or mamba)"
        return
    full = config.groups[kinds.index(Kind.FULL)]
    for index, group in enumerate(config.groups):
        if not group.is_attention:
            if group.mode == "none" and config.prefix_caching:  # SGLang would keep states.
                yield f"config.groups.{index}.mode"
            if group.checkpoint_alignment == 1:  # SGLang needs a length that is not aligned.
                yield f"config.groups.{index}.checkpoint_alignment = 1"
        elif group.mla and len(kinds) > 1:
            yield f"config.groups.{index}.mla beside another group"
        elif group.dtype != full.dtype:
            yield f"config.groups.{index}.dtype (all its pools have one format)"
        elif group.block_size not in (None, full.block_size or DEFAULT_PAGE_SIZE):
            yield f"config.groups.{index}.block_size (all its pools have one page size)"


def chunk_of(mamba: GroupSpec) -> int:
    """Return the `mamba_chunk_size` of the stand-in model."""
    return mamba.checkpoint_alignment or MAMBA_CHUNK


def plan_engine(scenario: Scenario) -> Plan:
    """A Mamba group's `block_size` is the interval at which states are kept while decoding.

    From 0.5.20 on, SGLang widens that interval to a multiple of the chunk.
    """
    config, transfer = scenario.config, scenario.transfer
    groups = {group.kind: group for group in config.groups}
    page_size, budget = (
        groups[Kind.FULL].block_size or DEFAULT_PAGE_SIZE,
        config.max_num_batched_tokens,
    )
    arguments: dict[str, Any] = {
        "page_size": page_size,
        "max_total_tokens": (config.num_blocks - 1) * page_size,
        "mem_fraction_static": 0.9,  # Its default falls below 0 for large chunks on a small host.
        "context_length": config.max_model_len,
        "max_running_requests": config.max_num_seqs,
        "max_prefill_tokens": budget,
        "chunked_prefill_size": budget if config.chunked_prefill else -1,
        "disable_radix_cache": not config.prefix_caching,
        "disable_overlap_schedule": not config.async_scheduling,
        "enable_priority_scheduling": config.policy == "priority",
        "schedule_low_priority_values_first": config.policy == "priority",
    }
    if mamba := groups.get(Kind.MAMBA):
        arguments["max_mamba_cache_size"] = 5 * config.max_num_seqs
        arguments["mamba_track_interval"] = mamba.block_size or TRACK_INTERVAL
    if config.lookahead_slots:
        arguments["speculative_algorithm"] = "EAGLE"
        arguments |= {"speculative_num_steps": config.max_drafts, "speculative_eagle_topk": 1}
    elif config.max_drafts:
        arguments |= {"speculative_algorithm": "NGRAM", "speculative_ngram_max_bfs_breadth": 1}
    if config.max_drafts:
        arguments["speculative_num_draft_tokens"] = config.max_drafts + 1
    if transfer:
        arguments["enable_hierarchical_cache"] = True
        if transfer.num_blocks:
            arguments["hicache_ratio"] = (transfer.num_blocks - 1) / max(1, config.num_blocks - 1)
    given = config.engine_args or {}
    arguments |= {name: value for name, value in given.items() if name not in VARIABLES}
    if "swa_full_tokens_ratio" in given and not config.prefix_caching:
        # With a stated number of requests, SGLang would size the window pool from that instead.
        arguments["pp_max_micro_batch_size"] = arguments.pop("max_running_requests")
    variables = {name: str(given[name]) for name in VARIABLES if name in given}
    return Plan(arguments, variables, groups, page_size)
