"""Measure how many cases `fuzz --engine vllm` runs in a CPU second, with every check on.

    python benchmarks/vllm_speed.py [--cases N] [--baseline SCRIPT]

It counts the time of kvsan and of vLLM's process, once both have started. A baseline is a script
that drives vLLM's worker with no sanitizer, takes the options in ROWS, and prints "N cases/s".

On 0.36.0, with four requests of 12 tokens each, full attention runs at 15.3 cases a CPU second and
the baseline at 21.7. With a window, GDN, EAGLE, graphs, async scheduling and offloading too, it is
2.4 and 6.4. With no key pinned, it is 5.9.
"""

import re
import subprocess
import sys
from math import inf
from typing import Any

import click
from vllm_copy import cpu_seconds

from sim.search.batch import Batch, run_batch
from sim.search.fuzz import BATCH_SIZE
from sim.search.runner import VLLM
from sim.search.space import Space

_FULL = {"kind": "full", "block_size": 16}
_OTHERS = [{"kind": "sliding", "block_size": 16, "window": 24}, {"kind": "mamba", "block_size": 16}]
_PLAIN = {"config.prefix_caching": True, "config.chunked_prefill": True, "kernel": {}}
ROWS: dict[str, tuple[dict[str, Any], list[str] | None]] = {
    "Full attention": (
        _PLAIN
        | {"config.groups": [_FULL], "config.speculative": None, "config.async_scheduling": False}
        | {"worker.cuda_graphs": False, "transfer": None},
        [],
    ),
    "A window, GDN, EAGLE, graphs, async scheduling and offloading too": (
        _PLAIN
        | {"config.groups": [_FULL, *_OTHERS], "config.speculative": {"k": 2, "method": "eagle"}}
        | {"config.async_scheduling": True, "worker.cuda_graphs": True, "transfer.source": "host"}
        | {"config.retention_interval": 0, "config.prefix_match_unit": None},
        [
            "--layers=full,24,gdn",
            "--eagle=2",
            "--graphs",
            "--offload",
            '--options={"async_scheduling":true}',
        ],
    ),
    "No key pinned": ({}, None),
}
"""Each has the keys that the search pins, and the same for the baseline."""


def rate(space: Space, cases: int) -> float:
    batches = [
        Batch(space, 0, number, BATCH_SIZE, (), inf) for number in range(cases // BATCH_SIZE + 1)
    ]
    run_batch(batches.pop())  # It imports and compiles what the others need.
    start, done = cpu_seconds(), sum(run_batch(batch).cases for batch in batches)
    return done / (cpu_seconds() - start)


def baseline_rate(script: str, options: list[str], cases: int) -> float:
    command = [sys.executable, script, f"--cases={cases}", *options]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    if not (found := re.search(r"([\d.]+) cases/s", printed)):
        raise click.ClickException(f"{script} printed no rate")
    return float(found[1])


@click.command(help=__doc__)
@click.option("--cases", default=200, type=click.IntRange(BATCH_SIZE))
@click.option("--baseline", type=click.Path(exists=True))
def main(cases: int, baseline: str | None) -> None:
    print("| Cases | kvsan | Baseline | Ratio |\n|---|---|---|---|")
    for name, (pinned, options) in ROWS.items():
        ours, beside = rate(Space(pinned, VLLM), cases), "|"
        if baseline and options is not None:
            theirs = baseline_rate(baseline, options, cases)
            beside = f"{theirs:.1f} | {ours / theirs:.2f}"
        print(f"| {name} | {ours:.1f} | {beside} |", flush=True)


if __name__ == "__main__":
    main()
