"""Work out the method of speculative decoding, its drafts, and the drafter's cache layers."""

from dataclasses import dataclass, replace

from sim.caches.groups import Kind
from sim.engines.vllm.planning.layers import Attention
from sim.engines.vllm.planning.startup import Startup
from sim.errors import CannotCheck, Refusal
from sim.status import Unchecked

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
