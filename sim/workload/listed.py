"""Make the requests that a scenario lists one by one."""

from collections.abc import Iterator

from sim.config.requests import RequestSpec
from sim.config.schema import Scenario
from sim.errors import Refusal
from sim.trace.request import PLAIN, Adapter, Identity, Request
from sim.trace.tokens import Tokens
from sim.workload.arrival import own_tokens


def listed_requests(scenario: Scenario, count: int, step_us: int) -> Iterator[Request]:
    """Yield the first `count` requests in order of arrival. A `Refusal` waits for the first."""
    requests, max_model_len = [], scenario.config.max_model_len
    for index, name in enumerate(scenario.request_ids[:count]):
        spec = scenario.requests[index]
        if spec.prompt_length >= max_model_len:
            raise Refusal(
                f"{name}'s prompt of {spec.prompt_length:,} tokens leaves no room for output "
                f"in max_model_len = {max_model_len:,}"
            )
        requests.append(listed_request(spec, name, index, step_us))
    yield from sorted(requests, key=lambda request: request.arrival_us)


def listed_request(spec: RequestSpec, name: str, index: int, step_us: int) -> Request:
    out_base = own_tokens(index)[1] if spec.out_base is None else spec.out_base
    media = tuple((item.start, item.count, int(item.id, 16)) for item in spec.media)
    adapter = None
    if spec.adapter is not None:
        adapter = Adapter(spec.adapter, spec.adapter_version, spec.load_inplace)
    identity = Identity(adapter.label if adapter else None, spec.salt, spec.weights, media)
    return Request(
        id=name,
        index=index,
        arrival_us=spec.arrival * step_us,
        tokens=Tokens((*spec.prompt, *spec.output), out_base),
        prompt_length=spec.prompt_length,
        max_tokens=spec.max_tokens,
        priority=spec.priority,
        stop_after=spec.stop_after or sum(count for _, count in spec.output) or None,
        abort_after=None if spec.abort_step is None else spec.abort_step - spec.arrival,
        identity=PLAIN if identity == PLAIN else identity,
        adapter=adapter,
        prompt_embeds=spec.prompt_embeds,
    )
