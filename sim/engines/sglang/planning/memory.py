"""Only a GPU can measure what CUDA and NCCL take before the weights, so this gives a range.

FIGURES
"""

import re
from pathlib import Path

from sim.engines.planning.json_files import read_text
from sim.engines.planning.plan import GIB, Measured, Overhead
from sim.errors import InputError

ALONE = Overhead(GIB // 4, GIB * 3 // 4, 2 * GIB)
ONE_OF_SEVERAL = Overhead(GIB // 2, 2 * GIB, 5 * GIB)

_BEFORE = re.compile(r"Load weight begin\. avail mem=(\d+\.?\d*) GB")
_AFTER = re.compile(r"Load weight end\..*?\btype=(\w+).*?avail mem=(\d+\.?\d*) GB")
_TOKENS = re.compile(r"max_total_num_tokens=(\d+),")


def read_log(path: Path) -> Measured:
    """Take the latest start-up in a server's log, and the rank of it that has least.

    SGLang writes GB for GiB.
    """
    start_ups = read_text(path, str(path)).split("server_args=")
    text = next((one for one in reversed(start_ups) if _AFTER.search(one)), "")
    first = _AFTER.search(text)
    before = _BEFORE.findall(text, 0, first.start()) if first else []
    if not before:
        lines = '"Load weight begin. avail mem=... GB" and then "Load weight end"'
        raise InputError(f"{path}: no lines say {lines}")
    loads, tokens = _AFTER.findall(text), _TOKENS.findall(text)
    after = min(float(free) for model, free in loads if model == loads[-1][0])  # A drafter is last.
    return Measured(
        int(after * GIB), int(tokens[-1]) if tokens else None, int(min(map(float, before)) * GIB)
    )
