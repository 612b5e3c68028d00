"""Draw adapters, salts, media, weights and an operator's calls, for any real engine."""

from sim.config.calls import PAUSE_MODES, RESET_PREFIX_CACHE, SLEEP, WAKE_UP
from sim.search.choices import Choices
from sim.search.generate import MEDIA_IDS, NAMES
from sim.search.room import prompt_length
from sim.search.space import Document

ONE_IN = 10
"""Each feature is in about one of so many cases."""
MOST_ITEMS = 3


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


def draw_media(choose: Choices, requests: list[Document], longest: int) -> None:
    """All have their placeholders in the same places, so that only the items tell them apart."""
    lengths = longest, choose.between(1, longest), 1
    spans, end = [], 0
    for _ in range(choose.between(1, MOST_ITEMS)):
        start, count = end + choose.pick((0, 1, 2, longest)), choose.pick(lengths)
        spans.append((start, count, _item(choose, count)))
        end = start + count
    # Items at a prompt's end lie in a block that is completed, and hashed, only by its output.
    shift = max(0, prompt_length(requests[0]) - end) if choose.odds(1, 3) else 0
    for request in requests:
        media = []
        for start, count, usual in spans:
            if shift + start + count <= prompt_length(request) and not choose.odds(1, 6):
                item = _item(choose, count) if choose.odds(1, 3) else usual
                media.append({"start": shift + start, "count": count, "id": item})
        give(request, media=media)


def _item(choose: Choices, count: int) -> str:
    """An item has one length, which stands above the bits in which the hashes differ."""
    return f"{count:x}{choose.pick(MEDIA_IDS):0>17}"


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
