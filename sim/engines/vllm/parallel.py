"""Work out, without importing vLLM, what cannot be run on several ranks or stages."""

from collections.abc import Iterator

from sim.caches.groups import Group, Kind
from sim.config.schema import Scenario
from sim.engines.vllm.features import plan_features

DCP, PP = "config.decode_context_parallel_size", "config.pipeline_parallel_size"


def beyond_the_ranks(scenario: Scenario, groups: list[Group], has_connector: bool) -> Iterator[str]:
    """Yield what the stand-in model cannot have when it is spread over several workers."""
    config, features = scenario.config, plan_features(scenario)
    ranks, stages = config.decode_context_parallel_size, config.pipeline_parallel_size
    of_both = {
        "a connector": has_connector,
        "a drafter's cache": config.lookahead_slots,
        "adapters, media or prompt_embeds": features.changes_the_model,
        "sleep": features.sleep_mode,
    }
    if stages > 1:
        yield from (f"{PP} beside {what}" for what, is_on in of_both.items() if is_on)
    if ranks == 1:
        return
    if ranks & (ranks - 1):  # The ranks must divide the heads, and those the hidden size.
        yield f"{DCP} = {ranks}, which is no power of two"
    of_shards = {
        "anything but one group of full attention": [one.kind for one in groups] != [Kind.FULL],
        "MLA": any(group.mla for group in groups),
        "shared_layers": any(group.shared_layers for group in groups),
        "another backend than flash-attn": scenario.kernel.backend not in (None, "flash-attn"),
        "prefix_match_unit": config.prefix_match_unit,
    }
    yield from (f"{DCP} beside {what}" for what, is_on in (of_both | of_shards).items() if is_on)
