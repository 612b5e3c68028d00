"""Group failures by cause: a symptom, and the features without which it goes away."""

from typing import NamedTuple

from sim.scenario.schema import Scenario
from sim.search.trial import Symptom


class Cause(NamedTuple):
    symptom: Symptom
    features: frozenset[str]

    def explains(self, other: "Cause") -> bool:
        """A shrunk case's cause explains every failure that has all of its features."""
        return self.symptom == other.symptom and self.features <= other.features


def features_of(scenario: Scenario) -> frozenset[str]:
    """What is switched on, beyond plain full attention. Sizes are no features."""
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
        "mixed formats": len({group.dtype for group in config.groups}) > 1,
        "aborts": any(request.abort_step is not None for request in scenario.requests),
        "stop tokens": any(request.stop_after for request in scenario.requests),
    }
    kinds = {group.kind for group in config.groups} - {"full"}
    return frozenset(name for name, on in switches.items() if on) | kinds
