"""Mooncake traces: JSON Lines in which equal hash ids mean equal stretches of the prompt."""

import json
from typing import Any

from sim.core.errors import excerpt
from sim.core.groups import ceil_div
from sim.core.textfile import BadLine
from sim.workload.arrival import Arrival
from sim.workload.cells import token_count

KEYS = ("timestamp", "input_length", "output_length")
TOKENS_PER_ID = 512
MAX_TIMESTAMP_MS = 10**14


class MooncakeRows:
    @classmethod
    def recognise(cls, line: str) -> "MooncakeRows | None":
        return cls() if line.lstrip().startswith("{") else None

    def parse(self, line: str) -> Arrival:
        row = _object(line)
        if "chat_id" in row:
            raise BadLine(
                "chat_id marks a Bailian trace, which counts seconds and 16 tokens an id; "
                "kvsan reads Azure and Mooncake traces"
            )
        for name in KEYS:
            if name not in row:
                raise BadLine(f"the key {name} is missing")
        time = row["timestamp"]
        if type(time) not in (int, float) or not 0 <= time <= MAX_TIMESTAMP_MS:
            raise BadLine(f"timestamp: expected a number of milliseconds, not {excerpt(time)}")
        prompt = token_count("input_length", row["input_length"])
        output = token_count("output_length", row["output_length"])
        runs = _runs(row.get("hash_ids"), prompt)
        return Arrival(round(time * 1000), prompt, output, runs, lacks_ids="hash_ids" not in row)


def _object(line: str) -> dict[str, Any]:
    try:
        row = json.loads(line.lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        raise BadLine(
            f"not valid JSON at column {error.colno}: {error.msg}; each line must be one object"
        ) from None
    except (ValueError, RecursionError):
        raise BadLine("a value is too long or nested too deep") from None
    if not isinstance(row, dict):
        raise BadLine(f"expected an object, not {excerpt(row)}")
    return {name.strip().lower(): value for name, value in row.items()}


def _runs(ids: Any, prompt_length: int) -> tuple[tuple[int, int], ...]:
    if ids is None or ids == []:
        return ()
    if isinstance(ids, list) and float in map(type, ids):
        ids = [int(n) if isinstance(n, float) and abs(n) < 2**53 and n % 1 == 0 else n for n in ids]
    if not isinstance(ids, list) or set(map(type, ids)) != {int}:
        raise BadLine(f"hash_ids: expected a list of whole numbers, not {excerpt(ids)}")
    # Some exports give no id to a partial last block.
    if len(ids) not in (ceil_div(prompt_length, TOKENS_PER_ID), prompt_length // TOKENS_PER_ID):
        raise BadLine(
            f"hash_ids: {prompt_length:,} tokens need {ceil_div(prompt_length, TOKENS_PER_ID)} "
            f"ids of {TOKENS_PER_ID} tokens each, not {len(ids)}"
        )
    return tuple(
        (hash_id * TOKENS_PER_ID, min(TOKENS_PER_ID, prompt_length - place * TOKENS_PER_ID))
        for place, hash_id in enumerate(ids)
    )
