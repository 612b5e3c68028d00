"""Start an engine with the features that its scenario uses."""

from typing import Any

from vllm.engine.arg_utils import EngineArgs

from sim.engines.vllm.cpu import model
from sim.engines.vllm.cpu.identities import allocator, models
from sim.engines.vllm.cpu.identities.lora import RANK
from sim.engines.vllm.options import known_to
from sim.engines.vllm.plan import EnginePlan


def architecture(plan: EnginePlan) -> str:
    plain = model.architecture(plan)
    return models.architecture(plain, plan.features) if plan.features.changes_the_model else plain


def feature_options(plan: EnginePlan) -> dict[str, Any]:
    """Return the `EngineArgs` that switch them on."""
    features, options = plan.features, dict[str, Any]()
    if features.lora:
        options |= {"enable_lora": True, "max_loras": plan.config.max_loras, "max_lora_rank": RANK}
    if features.longest_media:
        # EAGLE's loader copies the placeholder's id, and nothing reads it.
        options |= {"mm_processor_cache_gb": 0, "hf_overrides": {"image_token_index": 0}}
        if plan.config.chunked_prefill:  # Otherwise the cache must hold all of a prompt's items.
            options |= known_to(EngineArgs, {"encoder_cache_size": features.longest_media})
    if features.prompt_embeds:
        options["enable_prompt_embeds"] = True
    if features.sleep_mode:
        allocator.install()
        options["enable_sleep_mode"] = True
    return options
