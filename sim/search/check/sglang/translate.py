"""Turn a plan of SGLang's into a scenario for the stand-in model."""

import os
from typing import Any

from sim.config.limits import MAX_BLOCKS
from sim.engines.sglang.plan import VARIABLES
from sim.engines.sglang.planning.plan import SglangPlan
from sim.search.space import Document
from sim.trace.events import HOST


def translate(plan: SglangPlan) -> Document:
    """Return a scenario with the plan's pools, options and variables, and no requests yet."""
    options, groups = dict(plan.config["engine_args"]), []
    for group in plan.groups:
        keys: dict[str, Any] = {"kind": group.kind.value, "block_size": group.block_size}
        keys |= {"window": group.window, "checkpoint_alignment": group.checkpoint_alignment}
        keys["mla"] = group.mla and len(plan.groups) == 1  # Both kinds of pool have the same slots.
        groups.append({name: value for name, value in keys.items() if value})
    if plan.window_tokens:
        options["swa_full_tokens_ratio"] = min(
            1, round(plan.window_tokens / plan.token_capacity, 4)
        )
    if plan.states:
        options["max_mamba_cache_size"] = plan.states
    for name in filter(os.environ.get, VARIABLES):
        options[name] = int(text) if (text := os.environ[name]).isdecimal() else text
    own = {"groups": groups, "num_blocks": min(plan.num_blocks, MAX_BLOCKS), "engine_args": options}
    transfer = {"transfer": {"source": HOST, "latency": [1, 4]}} if plan.has_host_cache else {}
    return {"config": {**plan.config, **own}, **transfer}
