"""Draw adapters, salts, versions of the weights and an operator's calls, for any real engine."""

from sim.config.calls import PAUSE_MODES, RESET_PREFIX_CACHE, SLEEP, WAKE_UP
from sim.search.choices import Choices
from sim.search.generate import NAMES
from sim.search.space import Document

ONE_IN = 10
"""Each feature is in about one of so many cases."""


def draw_adapters(choose: Choices, requests: list[Document], may_wait: bool) -> None:
    reloads, in_place = choose.odds(1, 2), choose.odds(1, 2) and may_wait
    for place, request in enumerate(requests):
        give(request, adapter=choose.pick((*NAMES, "x", "z") if place else NAMES[1:]))
        if reloads and "adapter" in request:
            give(request, adapter_version=choose.between(0, 1), load_inplace=in_place)


def draw_salts(choose: Choices, requests: list[Document]) -> None:
    for request in requests:
        give(request, salt=choose.pick(NAMES))


def draw_weights(choose: Choices, requests: list[Document]) -> None:
    version = 0
    for request in requests[1:]:
        give(request, weights=(version := version + choose.between(0, 1)))


def draw_calls(
    choose: Choices, requests: list[Document], resets: bool, sleeps: bool
) -> list[Document]:
    last = max(one.get("arrival", 0) + one["max_tokens"] for one in requests)
    calls: list[Document] = []
    if sleeps:
        step = choose.between(1, last)
        sleep = {"level": choose.pick((1, 1, 2, 0)), "mode": choose.pick(PAUSE_MODES)}
        calls.append({"step": step, "call": SLEEP, **sleep})
        calls.append({"step": step + choose.between(0, 3), "call": WAKE_UP})
    for _ in range(choose.between(1, 2) if resets else 0):
        calls.append({"step": choose.between(1, last), "call": RESET_PREFIX_CACHE})
        give(calls[-1], reset_running_requests=choose.odds(2, 3), reset_connector=choose.odds(1, 2))
    return sorted(calls, key=lambda call: call["step"])


def give(table: Document, **keys: object) -> None:
    table |= {name: value for name, value in keys.items() if value}
