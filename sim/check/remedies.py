"""Look for one change of flag or version under which a faulty deployment starts and runs clean."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sim.check.deployment import Deployment, block_size_of
from sim.check.stress import stress
from sim.check.translate import translate
from sim.core.errors import InputError, Refusal
from sim.design import ring_sizing
from sim.planning.plan import Plan
from sim.planning.versions import VERSIONS, modelled_version
from sim.search.space import Document

_DRAFTS = "--speculative-config.num_speculative_tokens"
_RANKS = "--tensor-parallel-size"
_WORTH_ADDING = (
    ("--attention-backend", "TRITON_ATTN"),
    ("--kv-cache-dtype", "bfloat16"),
    ("--no-enable-prefix-caching",),
    ("--no-async-scheduling",),
)


@dataclass(frozen=True, kw_only=True)
class Remedy:
    vllm_version: str | None = None
    drop: str | None = None
    add: tuple[str, ...] = ()
    block_size: int | None = None
    """What becomes of a --block-size that vLLM enlarges."""

    def applied(self, deployment: Deployment) -> Deployment:
        flags = deployment.flags.without(self.drop) if self.drop else deployment.flags
        version = self.vllm_version or deployment.version
        return replace(deployment, flags=flags.then(self.add), version=version)


def find_remedies(
    deployment: Deployment, plan: Plan | None, requests: list[Document]
) -> list[Remedy]:
    """Each is planned afresh, and tried on the `requests` that failed and the fixed workloads."""
    tried: dict[str, bool] = {}

    def mends(remedy: Remedy) -> bool:
        try:
            changed = remedy.applied(deployment).plan()
            if changed.refusal:
                return False
            base = translate(changed).document
            if repr(base) not in tried:
                found = stress(base, work=0, first=[requests] if requests else [])
                tried[repr(base)] = not found.result.findings
            return tried[repr(base)]
        except (InputError, Refusal):
            return False

    firsts = (next(filter(mends, options), None) for options in _candidates(deployment, plan))
    return [_explained(remedy, deployment) for remedy in firsts if remedy]


def _explained(remedy: Remedy, deployment: Deployment) -> Remedy:
    if remedy.add[:1] != ("--block-size",):
        return remedy
    size = block_size_of(remedy.applied(deployment).plan())
    return remedy if str(size) == remedy.add[1] else replace(remedy, block_size=size)


def _candidates(deployment: Deployment, plan: Plan | None) -> Iterator[list[Remedy]]:
    """Of each list, only the first that works is worth telling."""
    flags = deployment.flags
    later = VERSIONS[VERSIONS.index(modelled_version(deployment.version)[0]) + 1 :]
    yield [Remedy(vllm_version=version) for version in later]
    if drafts := flags.get(_DRAFTS):
        fewer = range(drafts - 1, max(0, drafts - 9), -1)
        yield [Remedy(add=(_DRAFTS, str(count))) for count in fewer]
        rings = [group.compress_ratio for group in plan.groups] if plan else []
        for ratio in set(filter(None, rings)):
            span = ring_sizing.assert_divides(ratio, drafts, None)
            sizes = (size for size in range(16, 16 * span + 1, 16) if size % span == 0)
            yield [Remedy(add=("--block-size", str(size))) for size in sizes][:4]
    if ranks := flags.get(_RANKS):
        nearest = sorted((1 << power for power in range(8)), key=lambda n: (abs(n - ranks), -n))
        yield [Remedy(add=(_RANKS, str(count))) for count in nearest if count != ranks][:3]
    if plan and plan.refusal and (fits := re.search(r"--max-model-len (\d+) would", plan.refusal)):
        yield [Remedy(add=("--max-model-len", fits[1]))]
    for name in dict.fromkeys(name.partition(".")[0] for name in flags.values):
        yield [Remedy(drop=name)] if name != _RANKS else []
    for words in _WORTH_ADDING:
        if not flags.get("--kv-cache-dtype") or words[0] != "--kv-cache-dtype":
            yield [Remedy(add=words)]
