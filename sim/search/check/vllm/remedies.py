"""List the changes of vLLM's flags that may mend a deployment."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sim.engines.planning.command_line import by_flag
from sim.errors import InputError
from sim.search.check.deployment import Deployment
from sim.search.check.ranks import other_ranks
from sim.search.check.verdict import CheckResult, Remedy
from sim.search.check.vllm.deployment import FRONT_END

_SPECULATIVE = "--speculative-config", "-sc", "--spec-tokens"
_DRAFTS = "num_speculative_tokens"
_RANKS = "--tensor-parallel-size", "-tp"
_SHAPE_THE_CACHE = "CacheConfig", "SchedulerConfig", "AttentionConfig", "LoRAConfig", "VllmConfig"
_FOR_A_RING = 192, 320, 448
"""A ring grows with the drafts, and some releases need its slots to divide the block."""
_WORTH_ADDING = (
    ("--no-enable-prefix-caching",),
    ("--no-async-scheduling",),
    ("--attention-backend", "TRITON_ATTN"),
    ("--kv-cache-dtype", "bfloat16"),
)


def changes(deployment: Deployment, verdict: CheckResult) -> Iterator[list[Remedy]]:
    answer, known = verdict.answer, verdict.answer.flags
    names = dict.fromkeys(flag.name for flag in deployment.flags if flag.name)
    if answer.refusal:
        yield from _for_a_refusal(deployment, verdict)
    sections = {name: known[name].section for name in names if name in known}
    for name, section in sections.items():
        is_suspect = section != FRONT_END if answer.refusal else section in _SHAPE_THE_CACHE
        if is_suspect and name not in (*_RANKS, "--model", "--revision", "--trust-remote-code"):
            yield [Remedy(drop=name)]
    if not answer.refusal:
        yield from ([Remedy(add=words)] for words in _WORTH_ADDING if words[0] not in names)


def _for_a_refusal(deployment: Deployment, verdict: CheckResult) -> Iterator[list[Remedy]]:
    answer = verdict.answer
    if any(model.folder.has_remote_code for model in verdict.models):
        yield [Remedy(add=("--trust-remote-code",))]
    if answer.weight_bytes:
        yield from _shorter(deployment)
    if fewer := [*_fewer_drafts(deployment)][:4]:
        yield fewer
        yield [Remedy(add=("--block-size", str(size))) for size in _FOR_A_RING]
    if (plan := answer.plan) and plan.num_blocks < plan.config["max_num_seqs"]:
        yield [Remedy(add=("--max-num-seqs", str(plan.num_blocks)))]
    yield other_ranks(deployment, _RANKS)


def _shorter(deployment: Deployment) -> Iterator[list[Remedy]]:
    """vLLM finds the longest context that fits. It must do so at the low end of the range."""
    others = [flag for flag in deployment.flags if flag.name != "--max-model-len"]
    probe = deployment.with_flags([*others, *by_flag(("--max-model-len", "-1"))])
    with suppress(InputError), probe.in_force():
        answer = replace(probe, measured=deployment.measured).plan().answer
        if (plan := answer.plan) and not answer.refusal:
            length = min(plan.config["max_model_len"], plan.capacity_range[0] * 63 // 64)
            length -= length % 1024 if length > 1024 else 0
            yield [Remedy(add=("--max-model-len", str(length)))] * (length > 1)


def _fewer_drafts(deployment: Deployment) -> Iterator[Remedy]:
    """Answer in the form in which the number was given, since dotted keys replace JSON."""
    for flag in (one for one in deployment.flags if one.name in _SPECULATIVE):
        head, _, value = "=".join(flag.words).partition("=")
        with suppress(ValueError, KeyError, TypeError):
            given = json.loads(value)
            is_alone = head.endswith("tokens")
            for count in range((given if is_alone else given[_DRAFTS]) - 1, 0, -1):
                fewer = count if is_alone else given | {_DRAFTS: count}
                yield Remedy(add=(head, json.dumps(fewer)))
