"""This module finds the first step in which the frames of two engines differ."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from sim.engines.recording.frames import Frame
from sim.result import Diff, Difference


def first_difference(builtin: Iterable[Frame], vllm: Iterable[Frame], version: str) -> Diff:
    count = 0
    for ours, theirs in zip_longest(builtin, vllm):
        if differences := _differences("", _comparable(ours), _comparable(theirs)):
            index = min(frame["step"] for frame in (ours, theirs) if frame)
            return Diff(vllm=version, same_steps=count, step=index, differences=tuple(differences))
        count += 1
    return Diff(vllm=version, same_steps=count)


def _comparable(frame: Frame | None) -> Frame:
    """Key the rows by id, so that a difference names its request, and drop a stall's wording."""
    if frame is None:
        return {"step": None}
    rows = {row["id"]: row for row in frame["scheduled"]}
    stalled = frame["stalled"]["id"] if "stalled" in frame else None
    return frame | {"scheduled": rows, "batch order": list(rows), "stalled": stalled}


def _differences(path: str, ours: Any, theirs: Any) -> list[Difference]:
    if ours == theirs:
        return []
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return [Difference(key=path, builtin=ours, vllm=theirs)]
    if not path and ours["step"] != theirs["step"]:
        return [Difference(key="step", builtin=ours["step"], vllm=theirs["step"])]
    found = []
    for name in ours | theirs:
        found += _differences(f"{path}.{name}".lstrip("."), ours.get(name), theirs.get(name))
    return found
