"""Only a GPU can measure what activations, CUDA graphs and buffers take. This gives a range.

docs/check.md has the logs that it rests on.
"""

import re
from pathlib import Path
from typing import NamedTuple

from sim.config.devices import Device
from sim.engines.vllm.planning.json_files import read_text
from sim.errors import InputError

GIB = 1 << 30
_MEMORY = re.compile(r"Available KV cache memory: (-?\d+\.?\d*) GiB")
_TOKENS = re.compile(r"KV cache size: (\d[\d,]*) tokens")


class Overhead(NamedTuple):
    least: int
    usual: int
    most: int


def overhead_on(card: Device, is_one_of_several: bool) -> Overhead:
    """Several ranks need buffers to talk to each other, and serve larger models."""
    memory = card.memory_bytes
    if is_one_of_several:
        return Overhead(GIB, min(8 * GIB, memory // 12), min(20 * GIB, memory // 4))
    return Overhead(GIB // 2, 2 * GIB, max(4 * GIB, memory // 12))


class Measured(NamedTuple):
    kv_memory_bytes: int
    tokens: int | None


def read_log(path: Path) -> Measured:
    """Take the latest start-up in a server's log, and the rank of it that has least."""
    *earlier, latest = re.split(r"Initializing a V\d LLM engine", read_text(path, str(path)))
    text = next((one for one in (latest, *reversed(earlier)) if _MEMORY.search(one)), None)
    if text is None:
        raise InputError(f'{path}: no line says "Available KV cache memory: ... GiB"')
    if (least := min(map(float, _MEMORY.findall(text)))) <= 0:
        raise InputError(f"{path}: that server had {least} GiB for the cache, and did not start")
    tokens = [int(one.replace(",", "")) for one in _TOKENS.findall(text)]
    return Measured(int(least * GIB), tokens[-1] if tokens else None)
