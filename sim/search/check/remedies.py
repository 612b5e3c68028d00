"""Look for one change of flag or version under which a faulty deployment starts and runs clean."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from sim.engines.vllm.planning.flags import OVERRIDES
from sim.engines.vllm.planning.options import OPTIONS, SHORTHANDS, TABLES
from sim.engines.vllm.planning.plan import Flags, Plan
from sim.engines.vllm.planning.versions import RELEASES, require_release
from sim.errors import InputError, Refusal
from sim.faults import ring_sizing
from sim.search.check.deployment import Deployment, block_size_of

MOST_RANKS = 64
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
    """A remedy is one change: another version, a flag to drop, or words to add."""

    vllm_version: str | None = None
    drop: str | None = None
    add: tuple[str, ...] = ()
    block_size: int | None = None
    """If vLLM enlarges the --block-size that is added, this is the size that it then uses."""

    def applied(self, deployment: Deployment) -> Deployment:
        flags = deployment.flags.without(self.drop) if self.drop else deployment.flags
        version = self.vllm_version or deployment.version
        flags = flags.under(require_release(version)).then(self.add)
        return replace(deployment, flags=flags, version=version)


def find_remedies(
    deployment: Deployment, plan: Plan | None, is_clean: Callable[[Deployment], bool]
) -> list[Remedy]:
    """Return the changes under which the deployment gets a clean verdict of its own."""

    def fixes(remedy: Remedy) -> bool:
        try:
            return is_clean(remedy.applied(deployment))
        except (InputError, Refusal):
            return False

    firsts = (next(filter(fixes, options), None) for options in _candidates(deployment, plan))
    return [_with_block_size(remedy, deployment) for remedy in firsts if remedy]


def _with_block_size(remedy: Remedy, deployment: Deployment) -> Remedy:
    if remedy.add[:1] != ("--block-size",):
        return remedy
    size = block_size_of(remedy.applied(deployment).plan())
    return remedy if str(size) == remedy.add[1] else replace(remedy, block_size=size)


def _candidates(deployment: Deployment, plan: Plan | None) -> Iterator[list[Remedy]]:
    """Yield lists of similar changes. Only the first of a list that works is worth reporting."""
    flags = deployment.flags
    later = RELEASES[RELEASES.index(require_release(deployment.version)) + 1 :]
    yield [Remedy(vllm_version=version) for version in later]
    if drafts := flags.get(_DRAFTS):
        fewer = range(drafts - 1, max(0, drafts - 9), -1)
        yield [Remedy(add=flags.words_for(_DRAFTS, count)) for count in fewer]
        rings = [group.compress_ratio for group in plan.groups] if plan else []
        for ratio in set(filter(None, rings)):
            span = ring_sizing.assert_divides(ratio, drafts, None)
            sizes = (size for size in range(16, 16 * span + 1, 16) if size % span == 0)
            yield [Remedy(add=("--block-size", str(size))) for size in sizes][:4]
    if plan and plan.shortage:
        more = range(flags.get(_RANKS, 1) + 1, MOST_RANKS + 1)
        yield [Remedy(add=(_RANKS, str(count))) for count in more]
        # The older releases start with a pool that is one block short.
        lengths = (plan.shortage.longest, plan.shortage.longest - block_size_of(plan))
        yield [Remedy(add=("--max-model-len", str(length))) for length in lengths if length > 1]
    elif ranks := flags.get(_RANKS):
        nearest = sorted((1 << power for power in range(8)), key=lambda n: (abs(n - ranks), -n))
        yield [Remedy(add=(_RANKS, str(count))) for count in nearest if count != ranks][:3]
    yield from ([Remedy(drop=name)] for name in _droppable(flags))
    for words in _WORTH_ADDING:
        if not flags.get("--kv-cache-dtype") or words[0] != "--kv-cache-dtype":
            yield [Remedy(add=words)]


def _droppable(flags: Flags) -> list[str]:
    modelled = (*OPTIONS, *TABLES, OVERRIDES)
    names = [name if name in modelled else SHORTHANDS.get(name, "") for name in flags.given]
    heads = dict.fromkeys([*flags.rejected, *(name.partition(".")[0] for name in names)])
    return [name for name in heads if name not in ("", _RANKS, "--revision")]
