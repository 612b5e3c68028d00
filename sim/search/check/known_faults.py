"""The faults that a release is known to have under a plan's flags: see docs/vllm-faults.md.

The stress runs are aimed at those that the built-in engine can show. These rules cover the rest.
"""

from collections.abc import Iterator

from sim.caches.groups import ceil_div
from sim.engines.vllm.planning.plan import Flags, Plan
from sim.findings import Finding

_PAGE = "docs/vllm-faults.md"


def known_findings(plan: Plan, flags: Flags) -> Iterator[Finding]:
    for fault in plan.kernel_faults:
        yield Finding(kind="block-size-mismatch", message=fault)
    faults = [
        (
            _withdraws_rows(plan),
            "wrong-read",
            "a request that is preempted after its row was scheduled can leave blocks in the "
            f"prefix cache that nothing wrote (unwritten-hit in {_PAGE})",
        ),
        (
            plan.release == "0.26.0" and _aligns(plan) and _drafter(plan) == "eagle",
            "wrong-read",
            "with this drafter a prefill row can end inside a Mamba block, whose state is then "
            "cached as that of its end (the scenario mid-block-state-cached)",
        ),
        (
            _lacks_a_block_to_copy(plan, flags),
            "stall",
            "a hit inside a block needs a copy of it, and this pool has no block to spare for the "
            f"longest request (partial-hit in {_PAGE})",
        ),
        (
            _cuts_a_padded_row(plan),
            "crash",
            "the scheduler fails an assertion when --long-prefill-token-threshold cuts a row that "
            f"it padded with drafts (padded-row in {_PAGE})",
        ),
        (
            forgets_null_block(plan) and {group.kind for group in plan.groups} == {"full"},
            "stall",
            "the check at start-up counts the null block, so the longest request is a block short",
        ),
    ]
    for applies, kind, how in faults:
        if applies:
            yield Finding(kind=kind, message=f"vLLM {plan.release} has a known fault here: {how}")


def forgets_null_block(plan: Plan) -> bool:
    """Only the older releases start with such a pool."""
    return plan.num_blocks == plan.blocks_per_request


def _withdraws_rows(plan: Plan) -> bool:
    config = plan.config
    shared = config["prefix_caching"] and config["max_num_seqs"] > 1
    return bool(shared and config["policy"] == "priority")


def _aligns(plan: Plan) -> bool:
    return plan.mamba_mode == "align"


def _drafter(plan: Plan) -> str | None:
    return str(plan.config["speculative"]["method"]) if _drafts(plan) else None


def _drafts(plan: Plan) -> int:
    return int(plan.config.get("speculative", {"k": 0})["k"])


def _lacks_a_block_to_copy(plan: Plan, flags: Flags) -> bool:
    unit = flags.get("--prefix-match-unit")
    if not (unit and _aligns(plan) and plan.pool_source == "flag"):
        return False
    sizes = [group.block_size or 0 for group in plan.groups if group.kind == "full"]
    states = sum(group.kind == "mamba" for group in plan.groups)
    held = sum(ceil_div(plan.config["max_model_len"], size) for size in sizes) + 2 * states
    return unit < max(sizes) and plan.num_blocks - 1 <= held


def _cuts_a_padded_row(plan: Plan) -> bool:
    threshold = plan.config["long_prefill_token_threshold"]
    pads = plan.version == "0.33.0" and plan.config["max_num_seqs"] > 1
    return bool(pads and 0 < threshold <= _drafts(plan))
