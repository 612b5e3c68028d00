"""Only a GPU can measure what CUDA and NCCL take before the weights, so this gives a range.

On one GPU, 0.25 GiB is set aside at least, 0.75 usually and 2 at most. On several it is 0.5, 2 and
5 GiB. A DGX Spark shares its memory with the host, and two public logs show about 10 GiB taken.
`--log` takes the free memory from the lines "Load weight begin" and "Load weight end" instead.

Seven public start-ups were planned with 1.0.1 under their own flags: Qwen3 from 8B to 235B, Llama
3.1 8B, gpt-oss-20b and DeepSeek-R1, on an A100, H100s, B200s and RTX 5090s. Four on one card left
0.5 to 0.8 GiB unexplained, and their pools were within 0.5% of the plan's. Two on four cards left
1.1 and 2.2 GiB, and the plan was 7.5% under and 1.1% over. For DeepSeek-R1 on eight cards the plan
was 10% over, and outside its range: that log is of a release from August 2025, with that release's
default for --mem-fraction-static. Given a log, four plans were within 0.05% of its pool.
"""

import re
from pathlib import Path

from sim.config.devices import Device
from sim.engines.planning.json_files import read_text
from sim.engines.planning.plan import GIB, Measured, Overhead
from sim.errors import InputError

_BEFORE = re.compile(r"Load weight begin\. avail mem=(\d+\.?\d*) GB")
_AFTER = re.compile(r"Load weight end\..*?\btype=(\w+).*?avail mem=(\d+\.?\d*) GB")
_TOKENS = re.compile(r"max_total_num_tokens=(\d+),")


def overhead_on(card: Device, is_one_of_several: bool) -> Overhead:
    if card.name == "dgx-spark":
        return Overhead(GIB, 10 * GIB, 20 * GIB)
    if is_one_of_several:
        return Overhead(GIB // 2, 2 * GIB, 5 * GIB)
    return Overhead(GIB // 4, GIB * 3 // 4, 2 * GIB)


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
