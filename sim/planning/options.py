"""The `vllm serve` flags that are modelled, and how each one's value is read.

A reader takes a word from the command line or a value from JSON, and raises ValueError.
"""

import re
from collections.abc import Callable, Collection
from typing import Any

from sim.core.errors import excerpt, suggest
from sim.design.backends import BACKENDS

Reader = Callable[[Any], Any]

MAX_TOKENS = 1 << 24
KV_OPTIONS = ("auto", "bfloat16", "float16", "fp8", "fp8_e4m3", "fp8_e5m2", "fp8_ds_mla", "nvfp4")
_OTHER_KV = re.compile(r"(turboquant|octave|ultraquant|nvfp4)_.*|.*_per_token_head|fp8_inc|mxfp4")
_STATE_DTYPES = ("auto", "float32", "float16", "bfloat16")
_METHODS = ("ngram", "ngram_gpu", "suffix", "mtp", "eagle", "eagle3", "draft_model")


def switch(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "false"):
        raise ValueError(f"expected true or false, got {excerpt(value)}")
    return word == "true"


def _whole(least: int, most: int) -> Reader:
    def read(value: Any) -> int:
        # As in vLLM, k is 1,000 and K is 1,024.
        match = re.fullmatch(
            r"(\d{1,16})|(\d{1,9}\.\d{1,9})([kmgt])|(\d{1,9})([kmgtKMGT])", str(value)
        )
        number = -1
        if match and match[1]:
            number = int(match[1])
        elif match:
            unit = match[3] or match[5]
            scale = (1000 if unit.islower() else 1024) ** ("kmgt".index(unit.lower()) + 1)
            number = int(float(match[2] or match[4]) * scale)
        if not least <= number <= most:
            raise ValueError(
                f"expected a whole number from {least} to {most:,}, got {excerpt(value)}"
            )
        return number

    return read


def _share(without: int) -> Reader:
    def read(value: Any) -> float:
        try:
            share = float(value)
        except ValueError:
            share = -1
        if not 0 <= share <= 1 or share == without:
            raise ValueError(f"expected a share from 0 to 1, not {without}, got {excerpt(value)}")
        return share

    return read


def _choice(*names: str) -> Reader:
    return lambda value: _one_of(str(value).lower(), names)


def _one_of(word: str, names: Collection[str]) -> str:
    if word not in names:
        raise ValueError(f"{excerpt(word)} is not a value that kvsan knows; {suggest(word, names)}")
    return word


def _format(*names: str) -> Reader:
    def read(value: Any) -> str:
        if _OTHER_KV.fullmatch(str(value)):
            raise ValueError(f"{value} is not modelled; choose from {', '.join(names)}")
        return _one_of(str(value).lower(), names)

    return read


def _length(value: Any) -> int:
    return -1 if str(value).lower() in ("-1", "auto") else int(_whole(2, MAX_TOKENS)(value))


def _backend(value: Any) -> str:
    names = {backend.vllm_name.lower(): name for name, backend in BACKENDS.items()}
    word = str(value).lower()
    return word if word in (*BACKENDS, "auto") else names[_one_of(word.replace("-", "_"), names)]


def _method(value: Any) -> str:
    return "mtp" if str(value).endswith("_mtp") else _one_of(str(value).lower(), _METHODS)


def _retention(value: Any) -> int | str:
    return "dense" if str(value).lower() == "none" else int(_whole(0, MAX_TOKENS)(value))


def skipped_layers(value: Any) -> tuple[str, ...]:
    return tuple(str(value).split())


_tokens = _whole(1, MAX_TOKENS)

OPTIONS: dict[str, Reader] = {
    "--dtype": _choice("auto", "half", "float16", "bfloat16", "float", "float32"),
    "--max-model-len": _length,
    "--language-model-only": switch,
    "--tensor-parallel-size": _whole(1, 1024),
    "--pipeline-parallel-size": _whole(1, 1024),
    "--kv-cache-dtype": _format(*KV_OPTIONS, "int8"),
    "--kv-cache-dtype-skip-layers": skipped_layers,
    "--calculate-kv-scales": switch,
    "--block-size": _whole(1, 1 << 20),
    "--attention-backend": _backend,
    "--attention-config.indexer_kv_dtype": _format("auto", "bf16", "fp8", "int8"),
    "--gdn-prefill-backend": _choice("auto", "flashinfer", "triton", "cutedsl"),
    "--mamba-cache-dtype": _choice(*_STATE_DTYPES),
    "--mamba-ssm-cache-dtype": _choice(*_STATE_DTYPES),
    "--mamba-cache-mode": _choice("none", "align", "all"),
    "--mamba-block-size": _tokens,
    "--gpu-memory-utilization": _share(without=0),
    "--kv-cache-memory-bytes": _whole(1, 1 << 50),
    "--num-gpu-blocks-override": _whole(1, 1 << 31),
    "--disable-hybrid-kv-cache-manager": switch,
    "--enable-prefix-caching": switch,
    "--prefix-cache-retention-interval": _retention,
    "--max-num-batched-tokens": _tokens,
    "--max-num-seqs": _tokens,
    "--enable-chunked-prefill": switch,
    "--long-prefill-token-threshold": _whole(0, MAX_TOKENS),
    "--scheduler-reserve-full-isl": switch,
    "--watermark": _share(without=1),
    "--scheduling-policy": _choice("fcfs", "priority"),
    "--async-scheduling": switch,
    "--performance-mode": _choice("balanced", "interactivity", "throughput"),
    "--speculative-config.method": _method,
    "--speculative-config.model": str,
    "--speculative-config.num_speculative_tokens": _whole(1, 256),
    "--speculative-config.disable_padded_drafter_batch": switch,
    "--speculative-config.disable_lookahead_block_hashes": switch,
}

TABLES = ("--attention-config", "--speculative-config", "--hf-overrides")
"""Flags that take a JSON object, or its keys one by one after a dot."""

ALIASES = {
    "-tp": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-sc": "--speculative-config",
    "-ac": "--attention-config",
    "-q": "--quantization",
    "-dp": "--data-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-dcp": "--decode-context-parallel-size",
    "-pcp": "--prefill-context-parallel-size",
    "-cc": "--compilation-config",
    "--attention-config.backend": "--attention-backend",
    "--spec-method": "--speculative-config.method",
    "--spec-model": "--speculative-config.model",
    "--spec-tokens": "--speculative-config.num_speculative_tokens",
    "--device-memory-utilization": "--gpu-memory-utilization",
}

SECRETS = ("--api-key", "--hf-token")
