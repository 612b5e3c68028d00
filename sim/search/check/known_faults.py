"""These rules name the faults that a release of vLLM is known to have under a plan's flags.

They apply when no stress run meets a fault. docs/vllm-faults.md describes each one.
"""

from collections.abc import Iterator

from sim.caches.groups import Kind, ceil_div
from sim.engines.vllm.planning.plan import Flags, Plan
from sim.engines.vllm.planning.result import PoolSource
from sim.findings import Finding, FindingKind

_PAGE = "docs/vllm-faults.md"


def known_findings(plan: Plan, flags: Flags) -> Iterator[Finding]:
    def known(kind: FindingKind, how: str) -> Finding:
        return Finding(kind=kind, message=f"vLLM {plan.release} has a known fault here: {how}")

    config = plan.config
    batches = config["max_num_seqs"] > 1
    drafter = config.get("speculative", {"method": None, "k": 0})
    for fault in plan.kernel_faults:
        yield Finding(kind=FindingKind.BLOCK_SIZE_MISMATCH, message=fault)
    if batches and config["prefix_caching"] and config["policy"] == "priority":
        yield known(
            FindingKind.WRONG_READ,
            "a request that is preempted after its row was scheduled can leave blocks in the "
            f"prefix cache that nothing wrote (unwritten-hit in {_PAGE})",
        )
    if plan.release == "0.26.0" and plan.mamba_mode == "align" and drafter["method"] == "eagle":
        yield known(
            FindingKind.WRONG_READ,
            "with this drafter a prefill row can end inside a Mamba block, whose state is then "
            "cached as that of its end (the scenario mid-block-state-cached)",
        )
    if _lacks_a_block_to_copy(plan, flags):
        yield known(
            FindingKind.STALL,
            "a hit inside a block needs a copy of it, and this pool has no block to spare for the "
            f"longest request (partial-hit in {_PAGE})",
        )
    cuts_drafts = 0 < config["long_prefill_token_threshold"] <= drafter["k"]
    if plan.version == "0.33.0" and batches and cuts_drafts:
        yield known(
            FindingKind.CRASH,
            "the scheduler fails an assertion when --long-prefill-token-threshold cuts a row that "
            f"it padded with drafts (padded-row in {_PAGE})",
        )
    if forgets_null_block(plan) and all(group.kind == Kind.FULL for group in plan.groups):
        yield known(
            FindingKind.STALL,
            "the check at start-up counts the null block, so the longest request is a block short",
        )


def forgets_null_block(plan: Plan) -> bool:
    """Tell whether the longest request needs the null block too. Only older releases start so."""
    return plan.num_blocks == plan.blocks_per_request


def _lacks_a_block_to_copy(plan: Plan, flags: Flags) -> bool:
    unit = flags.get("--prefix-match-unit")
    if not (unit and plan.mamba_mode == "align" and plan.pool_source == PoolSource.FLAG):
        return False
    sizes = [group.block_size or 0 for group in plan.groups if group.kind == Kind.FULL]
    states = sum(group.kind == Kind.MAMBA for group in plan.groups)
    held = sum(ceil_div(plan.config["max_model_len"], size) for size in sizes) + 2 * states
    return unit < max(sizes) and plan.num_blocks - 1 <= held
