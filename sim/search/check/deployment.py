"""A deployment is a model under the flags of `vllm serve`, on a GPU and a version of vLLM."""

from dataclasses import dataclass, replace

from sim.caches.groups import Kind
from sim.engines.vllm.planning.plan import DEFAULT_GPU, Flags, Model, Plan, plan
from sim.engines.vllm.planning.versions import known_release

_PREFILL_KERNEL = "--gdn-prefill-backend"


@dataclass(frozen=True)
class Deployment:
    model: Model
    flags: Flags
    gpu: str | None
    version: str

    @property
    def refusal(self) -> str | None:
        """It says why this release's parser rejects the flags, whatever the model is."""
        release = known_release(self.version)
        return self.flags.under(release).refusal if release else None

    def plan(self) -> Plan:
        """Plan the cache. If no GPU is named, assume an H100 but not its rounding of blocks."""
        made = plan(self.model, self.flags, self.gpu or DEFAULT_GPU, self.version)
        if self.gpu or self.flags.get(_PREFILL_KERNEL) or not made.state_block_size:
            return made
        portable = self.flags.then([_PREFILL_KERNEL, "triton"])
        plain = plan(self.model, portable, DEFAULT_GPU, self.version)
        if block_size_of(plain) == block_size_of(made):
            return made
        note = (
            f"a block of {block_size_of(plain):,} tokens holds one state. On Hopper and Blackwell, "
            f"vLLM {made.release} rounds that up to {block_size_of(made):,} for FlashInfer's "
            "gated-delta prefill: give --gpu to check those sizes"
        )
        return replace(plain, notes=(note, *plain.notes))


def block_size_of(made: Plan) -> int:
    """Return the largest block size of a group that stores tokens and not a state."""
    return max(group.block_size or 0 for group in made.groups if group.kind != Kind.MAMBA)
