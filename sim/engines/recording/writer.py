"""Write a recording: one JSON object, or JSON Lines if the name ends in .jsonl."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from sim.caches.groups import Group
from sim.config.document import MAX_BYTES, names_a_stream
from sim.config.schema import (
    ATTENTION_KEYS,
    FORMAT_VERSION,
    KEYS_OF_ONE_KIND,
    PER_LAYER_KEYS,
    GroupSpec,
    Scenario,
)
from sim.engines.core import Core
from sim.engines.layout import Layout
from sim.engines.recording.frames import Frame, Speller
from sim.engines.step import Step
from sim.errors import WriteError
from sim.trace.request import Request
from sim.workload.arrival import own_tokens

_dump = json.JSONEncoder(separators=(",", ":")).encode


class Writer:
    def __init__(
        self, path: Path, scenario: Scenario, layout: Layout, core: Core, file: TextIO
    ) -> None:
        self._path, self._file = path, file
        self._streamed = names_a_stream(path)
        self._speller = Speller(scenario, core.free_queue, self._streamed)
        self._head = _head(scenario, layout, core)
        self._listed = bool(scenario.requests)
        self._lines: list[str] = []
        self._size = 0
        if self._streamed:
            print(_dump({"streamed": True, **self._head}), file=file)

    def write(self, step: Step) -> None:
        arrived = [] if self._listed else [_request(one, step.index) for one in step.arrived]
        frames = self._speller.frames(step)
        if self._streamed:
            for frame in frames:
                print(_dump({**frame, "requests": arrived} if arrived else frame), file=self._file)
            return
        lines = list(map(_dump, frames))
        self._lines += lines
        self._head["requests"] += arrived
        self._size += sum(len(line) + 2 for line in lines) + len(_dump(arrived))
        if self._size > MAX_BYTES * 0.9:
            raise WriteError(
                f"{self._path}: by step {step.index} the recording nears the limit of "
                f"{MAX_BYTES >> 20} MiB; name it .jsonl to get the streamed form"
            )

    def finish(self, complete: bool) -> None:
        end = "complete" if complete else "stopped"
        if self._streamed:
            print(_dump({"end": end}), file=self._file)
            return
        requests = ",\n".join(map(_dump, self._head.pop("requests")))
        steps = ",\n".join(self._lines)
        head = "".join(f'"{name}":{_dump(value)},\n' for name, value in self._head.items())
        self._file.write(
            f'{{\n{head}"requests":[\n{requests}\n],\n"steps":[\n{steps}\n],\n"end":"{end}"\n}}\n'
        )


def _head(scenario: Scenario, layout: Layout, core: Core) -> Frame:
    """Resolve every key, so that a later change of defaults cannot change what the file means."""
    listed = zip(scenario.request_ids, scenario.requests[: scenario.workload.limit], strict=False)
    requests = [asdict(spec) | {"id": name} for name, spec in listed]
    for index, request in enumerate(requests):
        if not request["output"]:
            del request["output"]
            if request["out_base"] is None:
                request["out_base"] = own_tokens(index)[1]
    groups = list(map(_group, scenario.config.groups, layout.groups))
    return {
        "version": FORMAT_VERSION,
        "name": scenario.name,
        "description": scenario.description,
        **({"vllm": core.vllm_version} if core.vllm_version else {}),
        "seed": scenario.seed,
        "config": asdict(scenario.config) | {"groups": groups},
        "design": asdict(scenario.design),
        "kernel": asdict(scenario.kernel),
        "worker": asdict(scenario.worker),
        "workload": {"acceptance": scenario.workload.acceptance},
        "derived": core.derived._asdict(),
        "requests": requests,
    }


def _group(spec: GroupSpec, group: Group) -> dict[str, Any]:
    """Sizes are as resolved. Formats are as asked for, since the stored ones are under test."""
    resolved = asdict(spec) | {"mode": "align" if group.aligned else "none"}
    for name in ("block_size", "compress_ratio", "speculative_blocks", "checkpoint_alignment"):
        resolved[name] = getattr(group, name)
    own = [name for name, kind in KEYS_OF_ONE_KIND.items() if kind == group.kind]
    names = ["kind", "block_size", *own, "dtype", "layers"]
    names += [name for name in (*ATTENTION_KEYS, *PER_LAYER_KEYS) if resolved[name]]
    return {name: resolved[name] for name in names if resolved[name] is not None}


def _request(request: Request, arrival: int) -> Frame:
    """Describe a request of a trace or of synthetic traffic as if a scenario had listed it."""
    return {
        "id": request.id,
        "arrival": arrival,
        "prompt": request.tokens.runs(0, request.prompt_length),
        "max_tokens": request.max_tokens,
        "out_base": request.tokens.runs(request.prompt_length, request.prompt_length + 1)[0][0],
        "abort_step": None if request.abort_after is None else arrival + request.abort_after,
    }
