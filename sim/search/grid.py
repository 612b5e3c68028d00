"""Read `--grid KEY=VALUES`."""

import re
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

from sim.config.overrides import parse_setting
from sim.errors import InputError, excerpt

MAX_CELLS = 20_000

Grid = dict[str, list[Any]]

_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})(?:\.\.(\d{1,18}))?")


def parse_grid(axes: Iterable[str]) -> Grid:
    """Values are a TOML list, or have commas between them; A..B and A..B..STEP include B."""
    grid: dict[str, list[Sequence[Any]]] = {}
    for axis in axes:
        key, equals, values = (part.strip() for part in axis.partition("="))
        if not (key and equals and values):
            raise _bad(axis, "write KEY=VALUES, as in config.speculative.k=1..8")
        if key in grid:
            raise _bad(axis, "this key is already in the grid")
        grid[key] = _axis_values(axis, values)
    cells = prod(sum(map(len, parts)) for parts in grid.values())
    if cells > MAX_CELLS:
        raise InputError(f"--grid: that is {cells:,} runs; the limit is {MAX_CELLS:,}")
    return {key: [value for part in parts for value in part] for key, parts in grid.items()}


def _axis_values(axis: str, values: str) -> list[Sequence[Any]]:
    if values[0] in "[{":
        listed = parse_setting(f"list={values}")[1]
        if not (isinstance(listed, list) and listed):
            raise _bad(axis, "lists and tables go in one TOML list, as in [{k = 1}, {k = 2}]")
        return [listed]
    parts: list[Sequence[Any]] = []
    for word in (word.strip() for word in values.split(",")):
        if match := _RANGE.fullmatch(word):
            first, last, stride = int(match[1]), int(match[2]), int(match[3] or 1)
            if last < first or not stride:
                raise _bad(axis, f"the range {word} is empty")
            parts.append(range(first, last + 1, stride))
        elif word:
            parts.append([parse_setting(f"value={word}")[1]])
        else:
            raise _bad(axis, "a value is missing between its commas")
    return parts


def _bad(axis: str, cause: str) -> InputError:
    return InputError(f"--grid {excerpt(axis)}: {cause}")
