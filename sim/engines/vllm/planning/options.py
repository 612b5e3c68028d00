"""This module lists the `vllm serve` flags that are modelled, with a reader for each value.

A reader takes a value that vLLM's parser has let through. It raises `Refusal` for one that vLLM
rejects later, and ValueError for one that is not modelled.
"""

import re
from collections.abc import Callable
from typing import Any

from sim.config.backends import BACKENDS
from sim.config.limits import MAX_TOKENS
from sim.errors import Refusal, excerpt

Reader = Callable[[Any], Any]

KV_OPTIONS = ("auto", "bfloat16", "float16", "fp8", "fp8_e4m3", "fp8_e5m2", "fp8_ds_mla", "nvfp4")
_STATE_DTYPES = ("auto", "float32", "float16", "bfloat16")
_METHODS = ("ngram", "ngram_gpu", "suffix", "mtp", "eagle", "eagle3", "draft_model")


def switch(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "false"):
        raise ValueError(f"expected true or false, got {excerpt(value)}")
    return word == "true"


def _whole(least: int, most: int, checked: bool = False) -> Reader:
    """If it is `checked`, vLLM too rejects a number below `least`."""

    def read(value: Any) -> int:
        if checked and isinstance(value, int) and value < least:
            raise Refusal(f"must be at least {least}, not {excerpt(value)}")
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
    def read(share: float) -> float:
        if not 0 <= share <= 1 or share == without:
            raise Refusal(f"must be from 0 to 1 and not {without}, but is {share:g}")
        return share

    return read


def _choice(*names: str) -> Reader:
    def read(value: Any) -> str:
        if str(value) not in names:
            raise ValueError(f"{excerpt(str(value))} is not modelled, only {', '.join(names)}")
        return str(value)

    return read


def _length(value: Any) -> int:
    return -1 if str(value).lower() in ("-1", "auto") else int(_whole(2, MAX_TOKENS)(value))


def _backend(value: Any) -> str:
    names = {backend.vllm_name: name for name, backend in BACKENDS.items()} | {"AUTO": "auto"}
    if value not in names:
        raise ValueError(f"{excerpt(value)} is not modelled")
    return names[value]


def _method(value: Any) -> str:
    return "mtp" if str(value).endswith("_mtp") else str(_choice(*_METHODS)(value))


def _retention(value: Any) -> int | str:
    return "dense" if value is None else int(_whole(0, MAX_TOKENS)(value))


_tokens = _whole(1, MAX_TOKENS, checked=True)
_ranks = _whole(1, 1024, checked=True)

OPTIONS: dict[str, Reader] = {
    "--dtype": _choice("auto", "half", "float16", "bfloat16", "float", "float32"),
    "--max-model-len": _length,
    "--language-model-only": switch,
    "--tensor-parallel-size": _ranks,
    "--pipeline-parallel-size": _ranks,
    "--data-parallel-size": _ranks,
    "--decode-context-parallel-size": _ranks,
    "--enable-expert-parallel": switch,
    "--quantization": str,
    "--revision": str,
    "--kv-cache-dtype": _choice(*KV_OPTIONS, "int8"),
    "--kv-cache-dtype-skip-layers": tuple,
    "--calculate-kv-scales": switch,
    "--block-size": _whole(1, 1 << 20, checked=True),
    "--attention-backend": _backend,
    "--attention-config.indexer_kv_dtype": _choice("auto", "bf16", "fp8", "int8"),
    "--gdn-prefill-backend": _choice("auto", "flashinfer", "triton", "cutedsl"),
    "--mamba-cache-dtype": _choice(*_STATE_DTYPES),
    "--mamba-ssm-cache-dtype": _choice(*_STATE_DTYPES),
    "--mamba-cache-mode": _choice("none", "align", "all"),
    "--mamba-block-size": _tokens,
    "--gpu-memory-utilization": _share(without=0),
    "--enable-extensible-kv-cache": switch,
    "--kv-cache-memory-bytes": _whole(1, 1 << 50),
    "--num-gpu-blocks-override": _whole(1, 1 << 31),
    "--disable-hybrid-kv-cache-manager": switch,
    "--enable-prefix-caching": switch,
    "--prefix-cache-retention-interval": _retention,
    "--prefix-match-unit": _whole(1, MAX_TOKENS),
    "--max-num-batched-tokens": _tokens,
    "--max-num-seqs": _tokens,
    "--enable-chunked-prefill": switch,
    "--long-prefill-token-threshold": _whole(0, MAX_TOKENS, checked=True),
    "--scheduler-reserve-full-isl": switch,
    "--watermark": _share(without=1),
    "--scheduling-policy": _choice("fcfs", "priority"),
    "--async-scheduling": switch,
    "--performance-mode": _choice("balanced", "interactivity", "throughput"),
    "--speculative-config.method": _method,
    "--speculative-config.model": str,
    "--speculative-config.num_speculative_tokens": _whole(1, 256, checked=True),
    "--speculative-config.disable_padded_drafter_batch": switch,
    "--speculative-config.disable_lookahead_block_hashes": switch,
}

TABLES = ("--attention-config", "--speculative-config")
"""The keys of these JSON flags are read as flags of their own."""

SHORTHANDS = {
    "--attention-backend": "--attention-config.backend",
    "--spec-method": "--speculative-config.method",
    "--spec-model": "--speculative-config.model",
    "--spec-tokens": "--speculative-config.num_speculative_tokens",
}
"""vLLM takes either the flag or the key, but not both."""

NEEDS = {
    "--enable-auto-tool-choice": "--tool-call-parser",
    "--enable-log-outputs": "--enable-log-requests",
}
