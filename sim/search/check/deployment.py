"""A deployment is a model under the flags of `vllm serve`. Plan it, and say whether it starts."""

from contextlib import suppress
from dataclasses import dataclass, replace

from sim.caches.groups import Kind
from sim.config.devices import DEVICES
from sim.config.load import parse
from sim.engines.layout import resolve
from sim.engines.vllm.planning.plan import DEFAULT_GPU, Flags, Model, Plan, plan
from sim.engines.vllm.planning.versions import known_release
from sim.errors import InputError, Refusal
from sim.search.check.translate import translate
from sim.status import Unchecked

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


def refusal_of(plan: Plan) -> str | None:
    """Say why vLLM would stop at start-up on the plan's GPU, if that is certain."""
    if plan.refusal is not None:
        return plan.refusal
    if plan.shortage and plan.shortage.certain:
        return plan.shortage.reason
    try:
        resolve(parse(translate(plan).document))
    except Refusal as refusal:
        return str(refusal)
    return None


def doubt_about_memory(plan: Plan) -> list[Unchecked]:
    """Report a shortage of memory that rests on the estimate alone."""
    if not plan.shortage or plan.shortage.certain:
        return []
    advice = "give it more memory, or give the --kv-cache-memory-bytes that vLLM measures"
    if plan.shortage.longest > 1:
        advice = f"give --max-model-len {plan.shortage.longest}, or {advice}"
    return [Unchecked(f"whether vLLM starts: by the estimate, {plan.shortage.reason}", advice)]


def doubt_about_gpu(deployment: Deployment, refusal: str) -> Unchecked | None:
    """Report a refusal as uncertain if no GPU is named and vLLM would start on some GPU."""
    for gpu in () if deployment.gpu else DEVICES:
        with suppress(InputError, Refusal):
            if refusal_of(replace(deployment, gpu=gpu).plan()) is None:
                what = f"whether vLLM starts: on an {DEFAULT_GPU} it would not, since {refusal}"
                return Unchecked(what, "name your GPU with --gpu")
    return None
