"""JSON that is not one flat object for each request: whole tables, and nested keys."""

from collections.abc import Iterator
from typing import Any

from sim.workload.fields import recognise
from sim.workload.reading import Reading, Unsettled

Entry = dict[str, Any]


def table_rows(whole: Entry, reading: Reading) -> Iterator[Entry] | None:
    """The rows of a table as pandas writes it, in any orientation that has names."""
    values, data = list(whole.values()), whole.get("data")
    if isinstance(data, list) and isinstance(names := whole.get("columns"), list):
        if not all(isinstance(row, list) and len(row) == len(names) for row in data):
            raise Unsettled(f"data: expected rows of {len(names)} values, one for each column")
        return (dict(zip(map(str, names), row, strict=True)) for row in data)
    if isinstance(data, list) and "schema" in whole and all(type(row) is dict for row in data):
        return iter(data)
    if values and all(type(value) is dict for value in values):
        if all(map(str.isdecimal, whole)):
            return iter(values)
        if recognise(list(whole), reading) and all(v.keys() == values[0].keys() for v in values):
            return ({name: column[row] for name, column in whole.items()} for row in values[0])
    if all(type(value) is list for value in values) and recognise(list(whole), reading):
        if len(set(map(len, values))) > 1:
            raise Unsettled("the columns are lists of different lengths")
        return (dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True))
    return None


def lift(entry: Entry, path: str) -> None:
    """Give the value at a path such as `usage.prompt_tokens` a key of that name, if it is there."""
    value: Any = entry
    for step in path.split("."):
        if isinstance(value, list) and step.isdecimal() and int(step[:18]) < len(value):
            value = value[int(step[:18])]
            continue
        keys = value if isinstance(value, dict) else ()
        key = step if step in keys else next((k for k in keys if k.strip().lower() == step), None)
        if key is None:
            return
        value = value[key]
    entry.setdefault(path, value)
