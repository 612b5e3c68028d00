"""A preset is a whole design. Each names the policies in which it departs from the default.

A preset selects only policies. The built-in scheduler stays that of vLLM 0.33.0, and runs rings
though 0.26.0 and 0.27.0 have none. `sound` has every known fix.
"""

from typing import Any

_VLLM = {"ring_sizing": "assert-divides", "worker_table": "append-only"}

VLLM_PRESETS: dict[str, dict[str, Any]] = {
    "vllm-0.26.0": _VLLM | {"zeroing": "mamba-full-only"},
    "vllm-0.27.0": _VLLM | {"zeroing": "mixed-precision-full-only"},
    "vllm-0.33.0": _VLLM | {"scale_calibration": "removed"},
}
PRESETS = VLLM_PRESETS | {"sound": {"preempted_keys": "drop-unwritten"}}
