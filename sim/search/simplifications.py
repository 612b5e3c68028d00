"""List the ways in which a scenario can be made simpler, each as a number that may be lowered."""

from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

from sim.caches.groups import ceil_div
from sim.config.overrides import assign
from sim.search.room import end_of, prompt_length
from sim.search.space import Document
from sim.search.traffic import cut

_REQUIRED = (
    *("groups", "num_blocks", "kind", "block_size", "k", "source"),
    *("id", "prompt", "max_tokens", "accept"),
)
_OPTIONAL_AT_THE_TOP = ("seed", "transfer", "worker")
_LEAST = {"num_blocks": 2, "max_model_len": 2, "seed": 0, "arrival": 0, "priority": 0}
_NUMBERS = (
    *_LEAST,
    *("block_size", "window", "chunk", "compress_ratio", "tile", "k"),
    *("max_num_batched_tokens", "long_prefill_token_threshold", "max_num_seqs"),
    *("max_tokens", "abort_step", "stop_after", "latency"),
)


class Simplification(NamedTuple):
    """The scenario stands at `value`, and any lower number down to `least` makes it simpler."""

    key: str
    """This is the dotted key that changes."""
    apply: Callable[[Document, str, int], Document]
    """It takes a scenario, the key and the lower number, and returns a changed copy."""
    value: int = 1
    least: int = 0


Stage = Callable[[Document], Iterator[Simplification]]
"""A stage lists simplifications of one sort. Each stays valid after those before it are applied."""


def stages(suspects: Container[str | None]) -> list[Stage]:
    """Return every stage, those that save the most first. `suspects` are ids of requests."""
    return [
        partial(_keep_the_latest, suspects=suspects),
        *(partial(_drop_requests, parts=8**power) for power in range(1, 8)),
        _start_earlier,
        _drop_keys,
        _simplify_groups,
        partial(_shorten_prompts, by_blocks=True),
        partial(_shorten_prompts, by_blocks=False),
        _lower_numbers,
        _shorten_scripts,
    ]


def with_short_token_ids(document: Document) -> Document:
    """Renumber the tokens. Prompts and outputs share what they shared before."""
    requests = document["requests"]
    spacing = 10 ** len(str(max(map(end_of, requests), default=0)))
    names: dict[int, int] = {}

    def rename(first: int) -> int:
        return names.setdefault(first, (len(names) + 1) * spacing)

    renamed = [
        one
        | {"prompt": [[rename(first), count] for first, count in one["prompt"]]}
        | ({"out_base": rename(one["out_base"])} if one.get("out_base") is not None else {})
        for one in requests
    ]
    return {**document, "requests": renamed}


def _keep_the_latest(
    document: Document, suspects: Container[str | None]
) -> Iterator[Simplification]:
    """Keep only the suspects and the last 0, 1, 3, 7, ... requests, which are cheap to run."""

    def keep(document: Document, key: str, power: int) -> Document:
        requests = document[key]
        start = len(requests) - (2**power - 1)
        kept = [r for at, r in enumerate(requests) if at >= start or r.get("id") in suspects]
        return {**document, key: kept}

    yield Simplification("requests", keep, len(document["requests"]).bit_length())


def _drop_requests(document: Document, parts: int) -> Iterator[Simplification]:
    """Split the requests into parts, any of which may go."""
    count = len(document["requests"])
    span = ceil_div(count, parts)

    def drop(start: int, document: Document, key: str, _: int) -> Document:
        return {**document, key: document[key][:start] + document[key][start + span :]}

    if count > parts // 8:  # Otherwise, the stage before this one has tried each request alone.
        for start in reversed(range(0, count, span)):
            yield Simplification("requests", partial(drop, start))


def _start_earlier(document: Document) -> Iterator[Simplification]:
    first = min((request.get("arrival", 0) for request in document["requests"]), default=0)

    def move(document: Document, key: str, start: int) -> Document:
        times = ("arrival", "abort_step")
        moved = [
            one | {name: one[name] - first + start for name in times if one.get(name) is not None}
            for one in document[key]
        ]
        return {**document, key: moved}

    yield Simplification("requests", move, first)


def _drop_keys(document: Document) -> Iterator[Simplification]:
    has_drafts = bool(document["config"].get("speculative"))
    for key, name, _ in _keys(document):
        is_optional = name not in _REQUIRED if "." in key else name in _OPTIONAL_AT_THE_TOP
        if is_optional or (name == "accept" and not has_drafts):
            yield Simplification(key, _without)


def _simplify_groups(document: Document) -> Iterator[Simplification]:
    """A group stays at 2, becomes full attention at 1, and goes at 0."""

    def simplify(index: int, document: Document, key: str, level: int) -> Document:
        groups = list(document["config"]["groups"])
        kept = {name: v for name, v in groups[index].items() if name in ("block_size", "dtype")}
        groups[index : index + 1] = [{"kind": "full", **kept}] if level else []
        return _with(document, key, groups)

    for index in reversed(range(len(document["config"]["groups"]))):
        yield Simplification("config.groups", partial(simplify, index), 2)


def _shorten_prompts(document: Document, by_blocks: bool) -> Iterator[Simplification]:
    """Taking whole blocks away keeps the offset at which a prompt ends in its last block."""
    sizes = (group.get("block_size") or 16 for group in document["config"]["groups"])
    unit = max(sizes) if by_blocks else 1

    def shorten(prompt: Any, rest: int, document: Document, key: str, units: int) -> Document:
        return _with(document, key, cut(prompt, units * unit + rest + 1))

    for index, request in enumerate(document["requests"]):
        units, rest = divmod(prompt_length(request) - 1, unit)
        apply = partial(shorten, request["prompt"], rest)
        yield Simplification(f"requests.{index}.prompt", apply, units)


def _lower_numbers(document: Document) -> Iterator[Simplification]:
    for key, name, value in _keys(document):
        if type(value) is int and name in _NUMBERS:
            yield Simplification(key, _with, value, _LEAST.get(name, 1))


def _shorten_scripts(document: Document) -> Iterator[Simplification]:
    """A script of accepted drafts repeats, so its first or last few often do the same."""

    def choose(scripts: list[list[int]], document: Document, key: str, place: int) -> Document:
        return _with(document, key, scripts[place])

    for index, request in enumerate(document["requests"]):
        script = request.get("accept") or []
        pieces = [[0], *(piece for n in (1, 2, 3) for piece in (script[-n:], script[:n]))]
        shorter = [p for p in (*pieces, script[: request["max_tokens"]]) if len(p) < len(script)]
        yield Simplification(f"requests.{index}.accept", partial(choose, shorter), len(shorter))


def _keys(table: Document, prefix: str = "") -> Iterator[tuple[str, str, Any]]:
    """Yield the dotted key, the name and the value of all that a table holds, at any depth."""
    for name, value in table.items():
        yield f"{prefix}{name}", name, value
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{name}.")
        elif name in ("groups", "requests"):
            for index, item in enumerate(value):
                yield from _keys(item, f"{prefix}{name}.{index}.")


def _with(document: Document, key: str, value: Any) -> Document:
    return dict(assign(document, key, value))


def _without(document: Document, key: str, _: int) -> Document:
    node = document = deepcopy(document)
    *parents, name = key.split(".")
    with suppress(KeyError):  # Its table may be gone already.
        for parent in parents:
            node = node[int(parent) if isinstance(node, list) else parent]
        del node[name]
    return document
