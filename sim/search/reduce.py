"""Delta debugging on a scenario's keys: fewer requests, fewer features, smaller numbers."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

from sim.config.load import parse
from sim.config.overrides import assign
from sim.search.causes import Cause, cause_of
from sim.search.room import end_of, has_room, needs_of, prompt_length
from sim.search.space import Document, Space
from sim.search.traffic import cut
from sim.search.trial import attempt

FEW_STEPS = 12
"""Beyond this, no change may make the run longer."""

_NEEDED = (
    "groups",
    "num_blocks",
    "kind",
    "prompt",
    "max_tokens",
    "k",
    "block_size",
    "id",
    "accept",
    "source",
)
_OPTIONAL = ("seed", "transfer", "worker")
_LEAST = {"num_blocks": 2, "max_model_len": 2, "seed": 0, "arrival": 0, "priority": 0}
_NUMBERS = (
    *_LEAST,
    *("block_size", "window", "chunk", "compress_ratio", "tile", "k"),
    *("max_num_batched_tokens", "long_prefill_token_threshold", "max_num_seqs"),
    *("max_tokens", "abort_step", "stop_after", "latency"),
)


class Reducer:
    """`best` always fails for the cause. Keys that `space` pins are left as they are."""

    def __init__(
        self,
        document: Document,
        cause: Cause,
        space: Space,
        deadline: float = float("inf"),
        max_runs: float = float("inf"),
    ) -> None:
        self.best = document
        self.runs = 0
        self.timed_out = False
        self._cause, self._space = cause, space
        self.on_run: Callable[[], None] = lambda: None
        self._deadline, self._max_runs = deadline, max_runs
        result = attempt(document, space.engine).result
        self._most_steps = max(result.stats.steps if result else 0, FEW_STEPS)
        self._tried: set[int] = set()
        # In a pool that is too small, a request stalls even once the fault is mended.
        self._keeps_room = has_room(document)

    def reduce(self) -> Document:
        passes: tuple[Callable[[], None], ...] = (
            self._drop_requests,
            self._drop_keys,
            self._simplify_groups,
            self._lower_numbers,
            self._shorten_scripts,
        )
        if not self.best["requests"]:
            passes = (self._drop_keys,)  # It fails at start-up.
        while not self.timed_out:
            before = self.best
            for each in passes:
                each()
            if self.best is before:
                break
        tidy = _renumbered(self.best)
        self.best = tidy if self._fails_alike(tidy) else self.best
        return self.best

    def offer_requests(self, requests: list[Document]) -> bool:
        """Fewer or shorter requests may need a smaller pool to meet the same fault."""
        start = min(request.get("arrival", 0) for request in requests)
        for moved in [_earlier(requests, start)] * bool(start) + [requests]:
            candidate = {**self.best, "requests": moved}
            if self._offer(candidate):
                return True
            for pool in self._smaller_pools(candidate):
                if self._offer(assign(candidate, "config.num_blocks", pool)):
                    return True
        return False

    def _offer(self, candidate: Document) -> bool:
        fingerprint = hash(json.dumps(candidate, sort_keys=True))
        self.timed_out = time.monotonic() > self._deadline or self.runs >= self._max_runs
        if self.timed_out or fingerprint in self._tried or candidate == self.best:
            return False
        self._tried.add(fingerprint)
        if self._keeps_room and not has_room(candidate):
            return False
        self.runs += 1
        self.on_run()
        if not self._fails_alike(candidate):
            return False
        self.best = candidate
        return True

    def _fails_alike(self, candidate: Document) -> bool:
        symptom, engine = self._cause.symptom, self._space.engine
        trial = attempt(candidate, engine)
        steps = trial.result.stats.steps if trial.result else 0
        if trial.symptom != symptom or steps > self._most_steps:
            return False
        if cause_of(parse(candidate), symptom, engine).remedy != self._cause.remedy:
            return False
        self._most_steps = max(steps, FEW_STEPS)
        return True

    def _smaller_pools(self, candidate: Document) -> list[int]:
        pool, needs = candidate["config"]["num_blocks"], needs_of(candidate)
        if self._space.holds("config.num_blocks") or not needs:
            return []
        saved = sum(needs_of(self.best)) - sum(needs)
        least = 1 + max(needs)
        sizes = (pool - saved, least, least + 1, (least + sum(needs)) // 2, sum(needs))
        return [size for size in dict.fromkeys(sizes) if 2 <= size < pool]

    def _drop_requests(self) -> None:
        span = len(self.best["requests"]) // 2
        while span and not self.timed_out:
            start = 0
            while start < len(requests := self.best["requests"]) and not self.timed_out:
                rest = requests[:start] + requests[start + span :]
                if not (rest and self.offer_requests(rest)):
                    start += span
            span = min(span // 2, len(self.best["requests"]) // 2) or int(span > 1)

    def _drop_keys(self) -> None:
        for key, _ in list(self._leaves(self.best, tables=True)):
            if key.endswith(".accept") and not (self.best["config"].get("speculative")):
                self._offer(_without(self.best, key))
            if (key.rpartition(".")[2] not in _NEEDED and key.count(".")) or key in _OPTIONAL:
                self._offer(_without(self.best, key))

    def _simplify_groups(self) -> None:
        if self._space.holds("config.groups"):
            return
        for index in reversed(range(len(self.best["config"]["groups"]))):
            groups = self.best["config"]["groups"]
            plain = {
                name: groups[index][name]
                for name in groups[index]
                if name in ("block_size", "dtype")
            }
            for middle in ([], [{"kind": "full", **plain}]):
                candidate = assign(
                    self.best, "config.groups", [*groups[:index], *middle, *groups[index + 1 :]]
                )
                pool = candidate["config"]["num_blocks"]
                pools = [
                    pool,
                    *self._smaller_pools(candidate),
                    *range(pool - 1, max(1, pool - 12), -1),
                ]
                if self._space.holds("config.num_blocks"):
                    pools = [pool]
                if any(self._offer(assign(candidate, "config.num_blocks", size)) for size in pools):
                    break

    def _lower_numbers(self) -> None:
        for index in range(len(self.best["requests"])):
            self._shorten_prompt(index)
        for key, value in list(self._leaves(self.best, tables=False)):
            name = key.rpartition(".")[2]
            if type(value) is int and name in _NUMBERS:
                self._lower(value, _LEAST.get(name, 1), partial(self._offer_value, key))

    def _shorten_scripts(self) -> None:
        """A script repeats, so its end alone, or its beginning, often does the same."""
        for index, request in enumerate(self.best["requests"]):
            script = request.get("accept", [])
            pieces = [[0], *(script[-n:] for n in (1, 2, 3)), *(script[:n] for n in (1, 2, 3))]
            pieces += [script[: request["max_tokens"]]]
            shorter = [piece for piece in pieces if len(piece) < len(script)]
            any(self._offer_value(f"requests.{index}.accept", one) for one in shorter)

    def _offer_value(self, key: str, value: Any) -> bool:
        return self._offer(assign(self.best, key, value))

    def _shorten_prompt(self, index: int) -> None:
        def shorten(length: int) -> bool:
            requests = list(self.best["requests"])
            requests[index] = requests[index] | {"prompt": cut(requests[index]["prompt"], length)}
            return self.offer_requests(requests)

        # Whole blocks first: that keeps the prompt's place within its last block.
        size = max(group.get("block_size") or 16 for group in self.best["config"]["groups"])
        blocks, rest = divmod(prompt_length(self.best["requests"][index]) - 1, size)
        self._lower(blocks, 0, lambda count: shorten(count * size + rest + 1))
        self._lower(prompt_length(self.best["requests"][index]), 1, shorten)

    @staticmethod
    def _lower(value: int, least: int, accepts: Callable[[int], bool]) -> None:
        """Try the least few, and then ever smaller steps down."""
        if any(accepts(small) for small in range(least, min(value, least + 3))):
            return
        step = (value - least) // 2
        while step > 0:
            if value - step >= least and accepts(value - step):
                value -= step
            else:
                step //= 2

    def _leaves(self, node: Any, tables: bool, key: str = "") -> Iterator[tuple[str, Any]]:
        """Every dotted key that is free to change; with `tables`, those of tables too."""
        for name, child in node.items() if isinstance(node, dict) else enumerate(node):
            dotted = f"{key}{name}"
            nested = isinstance(child, dict) or name in ("groups", "requests")
            if not self._space.holds(dotted) and (
                not nested or (tables and name in ("speculative", *_OPTIONAL))
            ):
                yield dotted, child
            if nested:
                yield from self._leaves(child, tables, f"{dotted}.")


def _earlier(requests: list[Document], steps: int) -> list[Document]:
    times = ("arrival", "abort_step")
    return [
        one | {name: one[name] - steps for name in times if one.get(name) is not None}
        for one in requests
    ]


def _without(document: Document, key: str) -> Document:
    node = document = deepcopy(document)
    *parents, name = key.split(".")
    with suppress(KeyError):  # Its table may be gone already.
        for parent in parents:
            node = node[int(parent) if isinstance(node, list) else parent]
        del node[name]
    return document


def _renumbered(document: Document) -> Document:
    """Short token ids, which share what the old ones shared."""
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
