"""These functions say whether vLLM would start a deployment, and how certain a refusal is."""

from contextlib import suppress
from dataclasses import replace

from sim.config.devices import DEVICES
from sim.config.load import parse
from sim.engines.layout import resolve
from sim.engines.vllm.planning.plan import DEFAULT_GPU, Plan
from sim.errors import InputError, Refusal
from sim.search.check.deployment import Deployment
from sim.search.check.translate import translate
from sim.status import Unchecked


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
