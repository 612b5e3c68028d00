"""A few cases take thirty times as long as most. A search draws those less often."""

from sim.search.room import prompt_length
from sim.search.space import Document

USUAL_PASSES = 40


def forward_passes(case: Document) -> float:
    """Estimate them, over all ranks."""
    config, requests, transfer = case["config"], case["requests"], case.get("transfer") or {}
    prompts, outputs = sum(map(prompt_length, requests)), sum(r["max_tokens"] for r in requests)
    prefills = len(requests) / 2 + prompts / config.get("max_num_batched_tokens", prompts)
    decodes = outputs / min(config.get("max_num_seqs", 2), len(requests), 2)
    ranks: int = config.get("pipeline_parallel_size", 1)
    ranks *= config.get("decode_context_parallel_size", 1)
    return float(
        prefills * transfer.get("tensor_parallel_size", ranks)
        + decodes * transfer.get("decode_tensor_parallel_size", ranks)
    )


def odds_of_running(case: Document) -> float:
    return min(1.0, USUAL_PASSES / forward_passes(case)) ** 2
