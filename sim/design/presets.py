"""`design.preset`: whole designs. Each names the policies in which it departs from the default."""

PRESETS: dict[str, dict[str, str]] = {
    "vllm-0.26.0": {"zeroing": "mamba-full-only", "ring_sizing": "assert-divides"},
    "vllm-0.27.0": {"zeroing": "mixed-precision-full-only", "ring_sizing": "assert-divides"},
    "vllm-0.33.0": {"ring_sizing": "assert-divides", "scale_calibration": "removed"},
    "sound": {"preempted_keys": "drop-unwritten"},
}
