"""Only a GPU can measure what activations, CUDA graphs and buffers take, so this gives a range.

On one GPU, 0.5 GiB is set aside at least, 2 GiB usually, and at most a twelfth of the card or 4 GiB
if that is more. On several, it is 1 GiB, 8 GiB or a twelfth of a smaller card, and 20 GiB or a
quarter of a smaller card. In 18 public logs it was 0.75 to 3.3 GiB on one card, 7 to 9 on a DGX
Spark, and 11 to 16 under tensor parallelism.

The plan is made with the usual figure. A refusal for want of memory must hold with nothing set
aside, or it is `unchecked`. Weights that are quantised as they are loaded count a byte a value.
"""

import re
from pathlib import Path

from sim.config.devices import Device
from sim.engines.planning.json_files import read_text
from sim.engines.planning.plan import GIB, Measured, Overhead
from sim.errors import InputError

_MEMORY = re.compile(r"Available KV cache memory: (-?\d+\.?\d*) GiB")
_TOKENS = re.compile(r"KV cache size: (\d[\d,]*) tokens")


def overhead_on(card: Device, is_one_of_several: bool) -> Overhead:
    """Several ranks need buffers to talk to each other, and serve larger models."""
    memory = card.memory_bytes
    if is_one_of_several:
        return Overhead(GIB, min(8 * GIB, memory // 12), min(20 * GIB, memory // 4))
    return Overhead(GIB // 2, 2 * GIB, max(4 * GIB, memory // 12))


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
