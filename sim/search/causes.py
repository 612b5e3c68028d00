"""Tell failures apart by their symptom, and the policy that fixes it or the features it needs."""

from dataclasses import replace
from typing import NamedTuple

from sim.config.calls import WAKE_UP
from sim.config.design import Design
from sim.config.schema import Scenario
from sim.faults.decisions import DECISIONS
from sim.faults.presets import PRESETS
from sim.search.runner import BUILTIN
from sim.search.runner.registry import VLLM_SCHEDULER
from sim.search.trial import Symptom, attempt

_SOUND = Design(**PRESETS["sound"])
_OF_A_REQUEST = {
    "adapter": "adapters",
    "adapter_version": "reloaded adapters",
    "load_inplace": "load_inplace",
    "salt": "salts",
    "weights": "weight updates",
    "media": "media",
    "prompt_embeds": "prompt embeddings",
}


class Remedy(NamedTuple):
    """A key of `[design]` changes from a faulty policy to the sound one."""

    key: str
    faulty: str
    policy: str


class Cause(NamedTuple):
    symptom: Symptom
    features: frozenset[str]
    remedy: Remedy | None
    """With this change of the design, the symptom goes away."""

    def explains(self, other: "Cause") -> bool:
        """Without a remedy to go by, it explains every failure that has all of its features."""
        if (self.symptom, self.remedy) != (other.symptom, other.remedy):
            return False
        return self.remedy is not None or self.features <= other.features


def cause_of(scenario: Scenario, symptom: Symptom, engine: str) -> Cause:
    return Cause(symptom, features_of(scenario), _remedy(scenario, symptom, engine))


def _remedy(scenario: Scenario, symptom: Symptom, engine: str) -> Remedy | None:
    """Only the built-in engine follows policies, so it must fail in the same way."""
    if engine not in (BUILTIN, VLLM_SCHEDULER):
        return None
    if engine != "builtin" and attempt(scenario, "builtin").symptom != symptom:
        return None
    for key, decision in DECISIONS.items():
        given, sound = decision.policy_in(scenario.design), decision.policy_in(_SOUND)
        if given != sound:
            changed = replace(scenario, design=decision.with_policy(scenario.design, sound))
            if attempt(changed, "builtin").symptom != symptom:
                return Remedy(key, given, sound)
    return None


def features_of(scenario: Scenario) -> frozenset[str]:
    """Name what is switched on, beyond plain full attention. A size is not a feature."""
    config, speculative = scenario.config, scenario.config.speculative
    switches = {
        "prefix caching": config.prefix_caching,
        "priority": config.policy == "priority",
        "async scheduling": config.async_scheduling,
        "deferred frees": config.defer_block_free,
        "no reserve_full_isl": not config.reserve_full_isl,
        "no chunked prefill": not config.chunked_prefill,
        "watermark": config.watermark,
        "prefill threshold": config.long_prefill_token_threshold,
        "retention": config.retention_interval != 0,
        "drafts": config.max_drafts,
        "eagle": config.lookahead_slots,
        "no lookahead hashes": speculative and not speculative.lookahead_hashes,
        "calibration": config.calculate_kv_scales,
        "tile loads": scenario.kernel.loads == "tile",
        "several groups": len(config.groups) > 1,
        "prefill checkpoints": any(group.checkpoint_alignment for group in config.groups),
        "mixed formats": len({group.dtype for group in config.groups}) > 1,
        "aborts": any(request.abort_step is not None for request in scenario.requests),
        "reset_running_requests": any(one.reset_running_requests for one in scenario.calls),
        "reset_connector": any(one.reset_connector for one in scenario.calls),
        "transfers": scenario.transfer,
        "cascade": scenario.worker.cascade,
        "CUDA graphs": scenario.worker.cuda_graphs,
        "prefix_match_unit": config.prefix_match_unit,
        "context parallelism": config.decode_context_parallel_size > 1,
        "pipeline parallelism": config.pipeline_parallel_size > 1,
        "stop tokens": any(request.stop_after for request in scenario.requests),
    }
    for key, name in _OF_A_REQUEST.items():
        switches[name] = any(getattr(request, key) for request in scenario.requests)
    switches |= dict.fromkeys(config.engine_args or (), True)
    kinds = {group.kind for group in config.groups} - {"full"}
    calls = {one.call for one in scenario.calls} - {WAKE_UP}
    return frozenset(name for name, on in switches.items() if on) | kinds | calls
