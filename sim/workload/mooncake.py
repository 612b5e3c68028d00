"""Read hash ids as Mooncake's traces have them: equal ids mean equal stretches of the prompt."""

import re
from typing import Any

from sim.caches.groups import ceil_div
from sim.errors import excerpt
from sim.trace.tokens import stable_hash
from sim.workload.arrival import Shared
from sim.workload.reading import BadLine, Reading

TOKENS_PER_ID = 512

_TOKENS = 1 << 47  # Ids stand for tokens below this; text and sessions lie above it.
_ID = r"-?[0-9]{1,40}(?:\.0+)?"


def shared_runs(ids: Any, prompt_length: int, size: int, reading: Reading) -> Shared:
    """Check a row's ids of `size` tokens against its prompt, and return what they stand for."""
    if type(ids) is not list or set(map(type, ids)) != {int}:
        ids = _parse_ids(ids)
    # Some exports give no id to a partial last block. AIPerf lets ids cover any prefix, but so
    # few ids may as well be of another size, unless the user has stated it.
    is_short = 0 < len(ids) < prompt_length // size
    if is_short and reading.workload.tokens_per_id:
        reading.notes["sharing past the hash_ids of {n} trace rows: they cover only a prefix"] += 1
    elif is_short or len(ids) > ceil_div(prompt_length, size):
        fitting = [1 << n for n in range(16) if ceil_div(prompt_length, 1 << n) == len(ids)]
        raise BadLine(
            f"hash_ids: {prompt_length:,} tokens need {ceil_div(prompt_length, size):,} ids of "
            f"{size} tokens each, not {len(ids):,}; workload.tokens_per_id sets their size"
            + (f", and {fitting[0]} would fit" if fitting else "")
            + f"; if the ids cover only a prefix, set it to {size}" * is_short
        )
    runs = runs_of(ids, prompt_length, size) if ids else ()
    room = _TOKENS // size
    if runs and not 0 <= min(runs)[0] <= max(map(sum, runs)) <= room * size:
        ids = [n if 0 <= n < room else stable_hash(n) % room for n in ids]
        return runs_of(ids, prompt_length, size)
    return runs


def _parse_ids(value: Any) -> list[int]:
    """Read ids from a cell of CSV, or from numbers that were saved as floats or as text."""
    items = re.findall(r"[^][\s,;|'\"]+", value) if isinstance(value, str) else value
    if not isinstance(items, list) or not all(re.fullmatch(_ID, str(n)) for n in items):
        raise BadLine(f"hash_ids: expected a list of whole numbers, not {excerpt(value)}")
    return [int(str(item).partition(".")[0]) for item in items]


def runs_of(ids: list[int], prompt_length: int, size: int) -> Shared:
    """Return the runs of tokens that the ids stand for. Ids that count up make one run."""
    runs = []
    first = following = ids[0]
    for hash_id in ids:
        if hash_id != following:
            runs.append((first * size, (following - first) * size))
            first = hash_id
        following = hash_id + 1
    missing = max(0, len(ids) * size - prompt_length)
    return (*runs, (first * size, (following - first) * size - missing))
