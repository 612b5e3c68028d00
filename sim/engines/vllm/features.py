"""Work out, without importing vLLM, what a scenario's requests and calls need of the engine."""

from collections.abc import Iterator
from dataclasses import dataclass

from sim.config.calls import SLEEP
from sim.config.schema import Scenario
from sim.trace.events import PREFILL


@dataclass(frozen=True)
class Features:
    """An engine has only those that its scenario uses, since each costs time in every step."""

    lora: bool = False
    longest_media: int = 0
    """A model with an encoder takes items of up to so many tokens."""
    prompt_embeds: bool = False
    sleep_mode: bool = False

    @property
    def changes_the_model(self) -> bool:
        return self.lora or self.longest_media > 0 or self.prompt_embeds


def plan_features(scenario: Scenario) -> Features:
    requests = scenario.requests
    return Features(
        lora=any(one.adapter is not None for one in requests),
        longest_media=max((item.count for one in requests for item in one.media), default=0),
        prompt_embeds=any(one.prompt_embeds for one in requests),
        sleep_mode=any(one.call == SLEEP for one in scenario.calls),
    )


def keys_of_features(scenario: Scenario) -> Iterator[str]:
    """Yield the keys of these features that no other engine follows."""
    if scenario.calls:
        yield "calls"
    if scenario.config.max_loras > 1:
        yield "config.max_loras"
    yield from _given(scenario, "adapter_version", "load_inplace", "prompt_embeds")


def beyond_the_features(scenario: Scenario) -> Iterator[str]:
    """Yield what no client could ask of vLLM, or kvsan could not judge."""
    lengths: dict[str, int] = {}
    for request in scenario.requests:
        for item in request.media:
            if lengths.setdefault(item.id, item.count) != item.count:
                yield f"the media item {item.id} in two lengths"
    if scenario.config.lookahead_slots:  # vLLM has no ids of such a prompt to give to the head.
        yield from (f"{key} beside EAGLE" for key in _given(scenario, "prompt_embeds"))
    if scenario.transfer and scenario.transfer.source == PREFILL:
        keys = ["calls"] * bool(scenario.calls) + [*_given(scenario, "weights", "load_inplace")]
        yield from (f"{key} beside a prefill node" for key in keys)


def _given(scenario: Scenario, *names: str) -> Iterator[str]:
    for index, spec in enumerate(scenario.requests):
        yield from (f"requests.{index}.{name}" for name in names if getattr(spec, name))
