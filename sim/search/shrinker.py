"""Shrink a failing scenario. Each way to simplify it is a number, which Hypothesis lowers."""

import json
import os
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cache, partial
from math import inf
from random import Random
from typing import Any, NamedTuple

from hypothesis import Phase, Verbosity, find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from sim.caches.groups import ceil_div
from sim.config.load import parse
from sim.config.overrides import assign
from sim.search.causes import Cause, cause_of
from sim.search.room import cut, end_of, needs_of, prompt_length
from sim.search.runner.registry import engine_named
from sim.search.space import Document, Space
from sim.search.trial import Trial, attempt

FEW_STEPS = 12
"""A simplification may make the run longer only up to this many steps."""

AT_ONCE = 8
"""Hypothesis gets this many simplifications at a time, since its work grows with their square."""

Numbers = tuple[int, ...]

_SETTINGS = settings(
    max_examples=1000,
    database=None,
    deadline=None,
    phases=(Phase.generate, Phase.shrink),
    verbosity=Verbosity.quiet,
)

_REQUIRED = (
    *("groups", "num_blocks", "kind", "block_size", "k", "source"),
    *("id", "prompt", "max_tokens", "accept"),
    *("step", "call", "start", "count"),
)
_OPTIONAL_AT_THE_TOP = ("seed", "transfer", "worker", "calls")
_LEAST = {"num_blocks": 2, "max_model_len": 2} | dict.fromkeys(
    ("seed", "arrival", "priority", "step", "start"), 0
)
_NUMBERS = (
    *_LEAST,
    *("block_size", "window", "chunk", "compress_ratio", "tile", "k"),
    *("max_num_batched_tokens", "long_prefill_token_threshold", "max_num_seqs"),
    *("max_tokens", "abort_step", "stop_after", "latency"),
    *("weights", "adapter_version", "max_loras", "count", "level"),
)


class Simplification(NamedTuple):
    """The dotted `key` stands at `value`, and any lower number down to `least` is simpler."""

    key: str
    lowered: Callable[[Any, int], Any] | None
    """It makes the key's new content from the old and the lower number. None removes the key."""
    value: int = 1
    least: int = 0

    def apply(self, document: Document, number: int) -> Document:
        changed = dict(document)
        node: Any = changed
        *parents, name = self.key.split(".")
        with suppress(KeyError):  # Its table may be gone already.
            for parent in parents:
                slot = int(parent) if isinstance(node, list) else parent
                node[slot] = copy(node[slot])
                node = node[slot]
            if self.lowered:
                node[name] = self.lowered(node[name], number)
            else:
                del node[name]
        return changed


class Shrinker:
    """At any moment, `best` fails for the given cause. Keys that `space` pins stay as they are."""

    def __init__(
        self,
        document: Document,
        cause: Cause,
        space: Space,
        seconds: float = inf,
        max_runs: float = inf,
        progress: Callable[[int, int], None] = lambda runs, requests: None,
        attempt: Callable[[Document, str], Trial] = attempt,
    ) -> None:
        self.best = document
        self.runs = 0
        self._attempt = attempt
        self.timed_out = False
        self._cause, self._space, self._progress = cause, space, progress
        self._deadline, self._max_runs = time.monotonic() + seconds, max_runs
        self._tried: set[int] = set()
        # In a pool that is too small, a request stalls even once the fault is fixed.
        self._has_room = engine_named(space.engine).has_room
        self._keeps_room = self._has_room(document)
        self._most_steps = FEW_STEPS
        self._suspects: set[str | None] = set()
        if result := attempt(document, space.engine).result:
            self._most_steps = max(result.stats.steps, FEW_STEPS)
            for finding in result.findings[:1]:
                named = {finding.request, *(entry.request for entry in finding.history)}
                self._suspects = named - {None}

    def shrink(self) -> Document:
        """Go through the stages, the most saving first, until none helps or a limit is reached."""
        # A stage lists simplifications that each stay valid after those before it are applied.
        stages: list[Callable[[Document], Iterator[Simplification]]] = [
            partial(_keep_the_latest, suspects=self._suspects),
            *(partial(_drop_requests, parts=8**power) for power in range(1, 8)),
            _start_earlier,
            _drop_keys,
            _drop_entries,
            _simplify_groups,
            partial(_shorten_prompts, by_blocks=True),
            partial(_shorten_prompts, by_blocks=False),
            _lower_numbers,
            _shorten_scripts,
        ]
        before = None
        while self.best is not before:
            before = self.best
            for stage in stages:
                allowed = [one for one in stage(self.best) if self._allows(one)]
                for start in range(0, len(allowed), AT_ONCE):
                    self._minimise(allowed[start : start + AT_ONCE])
        if self._fails_alike(renumbered := _with_short_token_ids(self.best)):
            self.best = renumbered
        return self.best

    def _allows(self, one: Simplification) -> bool:
        return one.value > one.least and not self._space.holds(one.key)

    def _minimise(self, simplifications: Sequence[Simplification]) -> None:
        """Let Hypothesis find the lowest numbers at which the scenario still fails."""
        if self.timed_out:
            return
        base, unchanged = self.best, tuple(one.value for one in simplifications)
        lowest = sum(unchanged)

        @cache  # Hypothesis needs the same answer each time that it asks.
        def fails(numbers: Numbers) -> bool:
            nonlocal lowest
            if sum(numbers) >= lowest:
                return numbers == unchanged
            candidate = base
            for one, number in zip(simplifications, numbers, strict=True):
                if number < one.value:
                    candidate = one.apply(candidate, number)
            if not any(map(self._offer, self._in_fitting_pools(candidate))):
                return False
            lowest = sum(numbers)
            return True

        # Otherwise, Hypothesis would leave a folder of caches wherever the user runs kvsan.
        os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", os.devnull)
        with suppress(NoSuchExample):
            find(_numbers(simplifications), fails, settings=_SETTINGS, random=Random(0))

    def _in_fitting_pools(self, candidate: Document) -> Iterator[Document]:
        """Where the requests need more or fewer blocks, the fault may need another pool too."""
        yield candidate
        if self.timed_out or self._space.holds("config.num_blocks"):
            return
        needs = needs_of(candidate)
        saved = sum(needs_of(self.best)) - sum(needs)
        if not (needs and saved):
            return
        pool, least = self.best["config"]["num_blocks"], 1 + max(needs)
        for size in (pool - saved, least, least + 1, (least + sum(needs)) // 2, sum(needs)):
            if 2 <= size < pool or (size > pool and saved < 0):
                yield assign(candidate, "config.num_blocks", size)

    def _offer(self, candidate: Document) -> bool:
        """Run a candidate, and make it the best if it fails for the cause."""
        self.timed_out = time.monotonic() > self._deadline or self.runs >= self._max_runs
        if self.timed_out or candidate == self.best:
            return False
        fingerprint = hash(json.dumps(candidate, sort_keys=True))
        if fingerprint in self._tried or (self._keeps_room and not self._has_room(candidate)):
            return False
        self._tried.add(fingerprint)
        self.runs += 1
        self._progress(self.runs, len(self.best["requests"]))
        if not self._fails_alike(candidate):
            return False
        self.best = candidate
        return True

    def _fails_alike(self, candidate: Document) -> bool:
        """The remedy must agree too, or shrinking could drift to another fault of the same kind."""
        symptom, engine = self._cause.symptom, self._space.engine
        trial = self._attempt(candidate, engine)
        steps = trial.result.stats.steps if trial.result else 0
        if trial.symptom != symptom or steps > self._most_steps:
            return False
        if cause_of(parse(candidate), symptom, engine).remedy != self._cause.remedy:
            return False
        self._most_steps = max(steps, FEW_STEPS)
        return True


@st.composite
def _numbers(draw: st.DrawFn, simplifications: Sequence[Simplification]) -> Numbers:
    """Draw a number for each simplification.

    Hypothesis shrinks only what it has drawn itself, so a first choice leads it to the scenario
    as it is. It shrinks that choice to False at once, which leaves it free to lower the numbers.
    """
    unchanged = draw(st.booleans())
    return tuple(
        draw(st.integers(one.value if unchanged else one.least, one.value))
        for one in simplifications
    )


def _with_short_token_ids(document: Document) -> Document:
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

    def keep(requests: list[Document], power: int) -> list[Document]:
        start = len(requests) - (2**power - 1)
        return [r for at, r in enumerate(requests) if at >= start or r.get("id") in suspects]

    yield Simplification("requests", keep, len(document["requests"]).bit_length())


def _drop_requests(document: Document, parts: int) -> Iterator[Simplification]:
    """Split the requests into parts, any of which may go."""
    count = len(document["requests"])
    span = ceil_div(count, parts)

    def drop(start: int, requests: list[Document], _: int) -> list[Document]:
        return requests[:start] + requests[start + span :]

    if count > parts // 8:  # Otherwise, the stage before this one has tried each request alone.
        for start in reversed(range(0, count, span)):
            yield Simplification("requests", partial(drop, start))


def _start_earlier(document: Document) -> Iterator[Simplification]:
    first = min((request.get("arrival", 0) for request in document["requests"]), default=0)

    def move(requests: list[Document], start: int) -> list[Document]:
        times = ("arrival", "abort_step")
        return [
            one | {name: one[name] - first + start for name in times if one.get(name) is not None}
            for one in requests
        ]

    yield Simplification("requests", move, first)


def _drop_keys(document: Document) -> Iterator[Simplification]:
    has_drafts = bool(document["config"].get("speculative"))
    for key, name, _ in _keys(document):
        is_optional = name not in _REQUIRED if "." in key else name in _OPTIONAL_AT_THE_TOP
        if is_optional or (name == "accept" and not has_drafts):
            yield Simplification(key, None)


def _drop_entries(document: Document) -> Iterator[Simplification]:
    """Any one call may go, and any one item of media."""

    def drop(index: int, entries: list[Document], _: int) -> list[Document]:
        return entries[:index] + entries[index + 1 :]

    for key, name, entries in _keys(document):
        for index in reversed(range(len(entries))) if name in ("calls", "media") else ():
            yield Simplification(key, partial(drop, index))


def _simplify_groups(document: Document) -> Iterator[Simplification]:
    """A group stays at 2, becomes full attention at 1, and goes at 0."""

    def simplify(index: int, groups: list[Document], level: int) -> list[Document]:
        kept = {name: v for name, v in groups[index].items() if name in ("block_size", "dtype")}
        return groups[:index] + [{"kind": "full", **kept}] * level + groups[index + 1 :]

    for index in reversed(range(len(document["config"]["groups"]))):
        yield Simplification("config.groups", partial(simplify, index), 2)


def _shorten_prompts(document: Document, by_blocks: bool) -> Iterator[Simplification]:
    """Taking whole blocks away keeps the offset at which a prompt ends in its last block."""
    sizes = (group.get("block_size") or 16 for group in document["config"]["groups"])
    unit = max(sizes) if by_blocks else 1

    def shorten(rest: int, prompt: list[list[int]], units: int) -> list[list[int]]:
        return cut(prompt, units * unit + rest + 1)

    for index, request in enumerate(document["requests"]):
        units, rest = divmod(prompt_length(request) - 1, unit)
        yield Simplification(f"requests.{index}.prompt", partial(shorten, rest), units)


def _lower_numbers(document: Document) -> Iterator[Simplification]:
    for key, name, value in _keys(document):
        if type(value) is int and name in _NUMBERS:
            yield Simplification(key, lambda _, number: number, value, _LEAST.get(name, 1))


def _shorten_scripts(document: Document) -> Iterator[Simplification]:
    """A script of accepted drafts repeats, so its first or last few often do the same."""

    def choose(scripts: list[list[int]], _: list[int], place: int) -> list[int]:
        return scripts[place]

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
        elif name in ("groups", "requests", "calls", "media"):
            for index, item in enumerate(value):
                yield from _keys(item, f"{prefix}{name}.{index}.")
