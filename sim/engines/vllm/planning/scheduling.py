"""Derive the drafter and the scheduler's settings from the flags and their defaults."""

from dataclasses import dataclass, replace
from typing import Any

from sim.caches.groups import Kind
from sim.config.limits import MAX_TOKENS
from sim.engines.vllm.planning.flags import LONG_CONTEXT
from sim.engines.vllm.planning.layers import Attention
from sim.engines.vllm.planning.startup import Startup
from sim.errors import CannotCheck, Refusal
from sim.status import Unchecked

GIB = 1 << 30
FLAG = "--speculative-config"
_EAGLES = ("mtp", "eagle", "eagle3")
_WITHOUT = f"leave out {FLAG} to check the rest, and test the drafter on a GPU"


@dataclass(frozen=True)
class Drafting:
    method: str | None = None
    drafts: int = 0
    layers: tuple[Attention, ...] = ()

    @property
    def eagle(self) -> bool:
        """The drafter reads the target's hidden states."""
        return self.method in _EAGLES

    @property
    def keeps_cache(self) -> bool:
        return self.eagle or self.method == "draft_model"


def plan_drafting(startup: Startup) -> Drafting:
    flags, model = startup.flags, startup.model
    if not any(name.startswith(FLAG) for name in flags.values) and not flags.given.get(FLAG):
        return Drafting()
    method = flags.get(f"{FLAG}.method") or _method_from(flags.get(f"{FLAG}.model"))
    usual = {"mtp": model.mtp_layers, "suffix": 24}.get(method, 0)
    drafts = flags.get(f"{FLAG}.num_speculative_tokens", usual)
    if not drafts and method.startswith("ngram"):
        raise Refusal(f"{FLAG} needs num_speculative_tokens")
    if not drafts:
        what = "the number of drafts, which vLLM would take from the drafter's config"
        raise CannotCheck(what, f"give num_speculative_tokens in {FLAG}")
    if model.traits.family == "qsa" and method not in ("mtp", "ngram", "ngram_gpu"):
        startup.refusals.append(f"{model.architecture} drafts only with mtp or ngram, not {method}")
    text_only = model.traits.family == "qwen3_5" and not model.traits.nested
    if method == "mtp" and text_only and not startup.latest:
        startup.refusals.append(f"vLLM {startup.version} has no mtp for {model.architecture}")
    return Drafting(method, drafts, _layers(startup, method, drafts))


def _method_from(drafter: str | None) -> str:
    if drafter is None:
        raise Refusal(f"{FLAG} needs a model, or a method such as ngram or mtp")
    named = [method for method in ("ngram", "eagle3", "eagle") if method in drafter.lower()]
    return named[0] if named else "draft_model"


def _layers(startup: Startup, method: str, drafts: int) -> tuple[Attention, ...]:
    model = startup.model
    like_target = replace(model.attention[-1], kind=Kind.FULL, span=0, borrows_index=False)
    count = 0
    if method == "mtp" and model.mtp_layers:
        count = model.mtp_layers
        if drafts > count and drafts % count:
            startup.refusals.append(f"{drafts} drafts are no multiple of the {count} MTP layers")
    elif method == "mtp" and not startup.flags.get(f"{FLAG}.model"):
        startup.refusals.append("method mtp needs prediction layers, and this config names none")
    elif method in ("eagle", "eagle3"):
        count = 1
        what = "the EAGLE drafter's config: one full-attention layer like the target's is assumed"
        startup.unchecked.append(Unchecked(what, _WITHOUT))
    elif method in ("mtp", "draft_model"):
        what = "the draft model's own layers and scheduling, which also draw on the pool"
        startup.unchecked.append(Unchecked(what, _WITHOUT))
    return tuple(replace(like_target, index=model.depth + offset) for offset in range(count))


@dataclass(frozen=True)
class Scheduling:
    """Its fields are the keys of a scenario's `config` table."""

    max_num_batched_tokens: int
    max_num_seqs: int
    max_model_len: int
    prefix_caching: bool
    retention_interval: int | str
    chunked_prefill: bool
    long_prefill_token_threshold: int
    reserve_full_isl: bool
    watermark: float
    policy: str
    async_scheduling: bool
    defer_block_free: bool
    speculative: dict[str, Any] | None


def plan_scheduling(startup: Startup, drafting: Drafting) -> Scheduling:
    flags = startup.flags
    length = _max_model_len(startup)
    chunked = flags.get("--enable-chunked-prefill", True)
    tokens, seqs = _batch_limits(startup, length, chunked)
    scheduling = Scheduling(
        max_num_batched_tokens=tokens,
        max_num_seqs=seqs,
        max_model_len=length,
        prefix_caching=flags.get(
            "--enable-prefix-caching", startup.latest or not startup.model.states
        ),
        retention_interval=flags.get(
            "--prefix-cache-retention-interval", 0 if startup.latest else "dense"
        ),
        chunked_prefill=chunked,
        long_prefill_token_threshold=flags.get("--long-prefill-token-threshold", 0),
        reserve_full_isl=flags.get("--scheduler-reserve-full-isl", True),
        watermark=flags.get("--watermark", 0.0),
        policy=flags.get("--scheduling-policy", "fcfs"),
        async_scheduling=_is_async(startup, drafting),
        defer_block_free=False,  # only a KV connector turns it on
        speculative=_speculative(startup, drafting),
    )
    startup.refusals.extend(_conflicts(scheduling, startup.version))
    return scheduling


def _max_model_len(startup: Startup) -> int:
    model = startup.model
    longest = model.longest if startup.latest else model.longest_under_old_yarn
    asked = int(startup.flags.get("--max-model-len", -1))
    if asked > longest and not startup.flags.get(LONG_CONTEXT):
        startup.refusals.append(
            f"--max-model-len {asked:,} is above the {longest:,} that the config allows; "
            f"lower it, or put {LONG_CONTEXT}=1 before the flags"
        )
    length = asked if asked > 0 else model.default_length or longest
    if length > MAX_TOKENS:
        what = f"contexts above {MAX_TOKENS:,} tokens, of {length:,} allowed"
        startup.unchecked.append(Unchecked(what, f"give --max-model-len {MAX_TOKENS} or less"))
    return min(length, MAX_TOKENS)


def _batch_limits(startup: Startup, length: int, chunked: bool) -> tuple[int, int]:
    flags, device = startup.flags, startup.device
    tokens, seqs = 2048, 256
    if device.memory_bytes >= 70 * GIB and device.name != "a100":
        tokens, seqs = 8192, 1024
    if device.memory_bytes >= 160 * GIB and startup.latest:
        tokens = 16384
    if flags.get("--performance-mode") == "throughput":
        tokens, seqs = 2 * tokens, 2 * seqs
    seqs = flags.get("--max-num-seqs", seqs)
    tokens = min(tokens if chunked else max(tokens, length), seqs * length)
    tokens = flags.get("--max-num-batched-tokens", tokens)
    return tokens, flags.get("--max-num-seqs", min(seqs, tokens))


def _is_async(startup: Startup, drafting: Drafting) -> bool:
    method = drafting.method
    unpadded = startup.flags.get(f"{FLAG}.disable_padded_drafter_batch")
    if startup.latest:
        possible = usual = method != "suffix"
    else:
        possible = method not in ("ngram", "suffix") and not unpadded
        usual = possible and method != "draft_model"
    wanted = bool(startup.flags.get("--async-scheduling", usual))
    if wanted and not possible:
        startup.refusals.append(
            f"vLLM {startup.version} has no --async-scheduling with this {method} drafter"
        )
    return wanted


def _speculative(startup: Startup, drafting: Drafting) -> dict[str, Any] | None:
    if not drafting.drafts:
        return None
    disabled = startup.flags.get(f"{FLAG}.disable_lookahead_block_hashes")
    return {
        "k": drafting.drafts,
        "method": "eagle" if drafting.keeps_cache else "ngram",
        "lookahead_hashes": startup.latest and not disabled,
    }


def _conflicts(scheduling: Scheduling, version: str) -> list[str]:
    tokens, length = scheduling.max_num_batched_tokens, scheduling.max_model_len
    budget = f"--max-num-batched-tokens {tokens:,}"
    conflicts = []
    if tokens < length and not scheduling.chunked_prefill:
        conflicts.append(f"without chunked prefill, {budget} must reach max_model_len {length:,}")
    if tokens < scheduling.max_num_seqs:
        conflicts.append(f"{budget} is below --max-num-seqs {scheduling.max_num_seqs:,}")
    # 0.26.0 checks the threshold only with concurrent partial prefills.
    if (threshold := scheduling.long_prefill_token_threshold) > length and version != "0.26.0":
        conflicts.append(
            f"--long-prefill-token-threshold {threshold:,} is above max_model_len {length:,}"
        )
    return conflicts
