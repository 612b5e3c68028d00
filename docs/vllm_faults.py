"""Reproduce four faults of vLLM's scheduler with vLLM alone: no kvsan, GPU or weights.

    python docs/vllm_faults.py [unwritten-hit | mamba-boundary | partial-hit | padded-row]

The exit status is 1 if a fault is present. This says on which releases each reproduction shows it:

    fault           0.26, 0.27  0.33  0.35, 0.36
    unwritten-hit   yes         yes   yes
    mamba-boundary  no          yes   no
    partial-hit     yes         yes   yes
    padded-row      no          yes   yes

unwritten-hit and partial-hit have scenarios and write-ups in vllm-faults/open.

In mamba-boundary, a Mamba group stands beside a cached group with smaller blocks. The scheduler
cuts prefill rows at multiples of the smallest block, so a row can step over the Mamba boundary, and
an earlier state is published under the boundary's key. That is vLLM pull request 54076.

padded-row needs drafts, and a --long-prefill-token-threshold of at most their number, which no real
server sets. A request that enters a decode batch with one token to compute is padded with dummy
drafts. The threshold then cuts that row, and an assertion on its length fails.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

os.environ |= {"VLLM_LOGGING_LEVEL": "ERROR", "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}

from vllm import SamplingParams, config
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core import kv_cache_utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager


def unwritten_hit():
    engine = Engine(8, policy="priority", max_num_batched_tokens=64, threshold=32)
    engine.add("patient", range(95), max_tokens=1, priority=1)
    engine.add("bystander", [7], max_tokens=1, priority=1)  # A lone prompt is not cut into chunks.
    engine.step()
    engine.add("urgent", range(500, 516), max_tokens=2, priority=0)
    rows = engine.finish()
    computed = 0
    for start, stop in rows["patient"]:
        if start > computed:
            return f"its rows are {rows['patient']}: no row computes tokens {computed}-{start - 1}"
        computed = stop
    return None


def mamba_boundary():
    try:
        engine = Engine(32, mamba_block=32, max_num_batched_tokens=48)
    except AssertionError:
        return None  # 0.26 and 0.27 do not start with unequal blocks.
    engine.add("first", range(90), max_tokens=1)
    engine.finish()
    engine.add("second", [*range(70), 999], max_tokens=1)
    rows = engine.finish()
    start, ends = rows["second"][0][0], [stop for _, stop in rows["first"]]
    if start and start not in ends:
        return f"it resumes from the state after {start} tokens, but rows ended only at {ends}"
    return None


def partial_hit():
    # The null block, and the least with which vLLM starts: 8 for attention and 2 for the state.
    engine = Engine(11, mamba_block=16, match_unit=8, max_num_batched_tokens=128)
    for name in ("first", "second"):
        engine.add(name, range(125), max_tokens=1)
        for _ in range(100):
            engine.step()
    if "first" in engine.rows and "second" not in engine.rows:
        return "a prompt that was served once is not admitted again, with the whole pool free"
    return None


def padded_row():
    engine = Engine(32, drafts=4, max_num_batched_tokens=64, threshold=4)
    engine.add("running", range(3), max_tokens=8)
    engine.step()
    engine.add("one-token", [7], max_tokens=1)
    try:
        engine.finish()
    except AssertionError:
        return "Scheduler.schedule fails an assertion"
    return None


class Engine:
    """vLLM's scheduler on attention blocks of 16. The model always samples token 0."""

    def __init__(
        self, blocks, mamba_block=None, match_unit=None, drafts=0, threshold=0, **scheduling
    ):
        with tempfile.TemporaryDirectory() as folder:
            llama = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
            Path(folder, "config.json").write_text(json.dumps(llama))
            model = config.ModelConfig(
                model=folder, skip_tokenizer_init=True, max_model_len=128, dtype="bfloat16"
            )
            whole = _configure(model, mamba_block, drafts, threshold, scheduling)
        whole.cache_config.num_gpu_blocks = blocks
        whole.cache_config.prefix_match_unit = match_unit
        cache = kv.KVCacheConfig(blocks, [], _groups(model.dtype, mamba_block))
        cache.prefix_cache_retention_interval = None
        size, hashed = kv_cache_utils.resolve_kv_cache_block_sizes(cache, whole)
        outputs = StructuredOutputManager(whole)
        self.scheduler = Scheduler(whole, cache, outputs, block_size=size, hash_block_size=hashed)
        kv_cache_utils.init_none_hash(sha256)
        self.hasher = kv_cache_utils.get_request_block_hasher(hashed, sha256)
        self.rows = {}

    def add(self, name, prompt, max_tokens, priority=0):
        sampling = SamplingParams(max_tokens=max_tokens)
        self.scheduler.add_request(
            Request(name, list(prompt), sampling, None, priority=priority, block_hasher=self.hasher)
        )

    def step(self):
        batch = self.scheduler.schedule()
        names, sampled = list(batch.num_scheduled_tokens), []
        for name, tokens in batch.num_scheduled_tokens.items():
            request = self.scheduler.requests[name]
            stop = request.num_computed_tokens
            self.rows.setdefault(name, []).append((stop - tokens, stop))
            sampled.append([] if request.is_prefill_chunk else [0])
        result = {"req_ids": names, "sampled_token_ids": sampled}
        if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__:
            result["req_id_to_index"] = {name: place for place, name in enumerate(names)}
        self.scheduler.update_from_output(batch, ModelRunnerOutput(**result))

    def finish(self):
        while self.scheduler.has_unfinished_requests():
            self.step()
        return self.rows


def _configure(model, mamba_block, drafts, threshold, scheduling):
    cache, speculative = config.CacheConfig(block_size=16, enable_prefix_caching=True), None
    if mamba_block:
        cache.mamba_cache_mode = "align"
    if drafts:
        speculative = config.SpeculativeConfig(
            method="ngram",
            num_speculative_tokens=drafts,
            target_model_config=model,
            target_parallel_config=config.ParallelConfig(),
        )
    scheduler = config.SchedulerConfig(
        max_model_len=model.max_model_len,
        is_encoder_decoder=False,
        max_num_seqs=4,
        async_scheduling=False,
        long_prefill_token_threshold=threshold,
        **scheduling,
    )
    return config.VllmConfig(
        model_config=model,
        cache_config=cache,
        scheduler_config=scheduler,
        speculative_config=speculative,
        device_config=config.DeviceConfig("cpu"),
    )


def _groups(dtype, mamba_block):
    heads = {"block_size": 16, "num_kv_heads": 1, "head_size": 8, "dtype": dtype}
    state = {"block_size": mamba_block, "shapes": ((16, 16),), "dtypes": (dtype,)}
    if not hasattr(kv, "ManagerConfig"):
        groups = [kv.KVCacheGroupSpec(["attention"], kv.FullAttentionSpec(**heads))]
        if mamba_block:
            spec = kv.MambaSpec(**state, mamba_cache_mode="align")
            groups.append(kv.KVCacheGroupSpec(["mamba"], spec))
        return groups
    layers = [managers.FullAttentionManager.layer_config(kv.AttentionSpec(**heads))]
    if mamba_block:
        options = {"num_speculative_blocks": 0, "enable_prefix_caching": True}
        layers.append(managers.MambaManager.layer_config(kv.MambaSpec(**state), **options))
    return [kv.KVCacheGroup.from_layers({str(n): layer}) for n, layer in enumerate(layers)]


FAULTS = {
    "unwritten-hit": unwritten_hit,
    "mamba-boundary": mamba_boundary,
    "partial-hit": partial_hit,
    "padded-row": padded_row,
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(FAULTS):
        sys.exit(__doc__)
    found = {name: FAULTS[name]() for name in sys.argv[1:] or FAULTS}
    for name, evidence in found.items():
        print(f"{name}: {f'PRESENT: {evidence}' if evidence else 'absent'}")
    sys.exit(any(found.values()))
