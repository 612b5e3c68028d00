"""Measure kvsan's speed and memory against their targets. It exits 1 if one is missed.

    python benchmarks/speed.py [vllm] [scaling] [page] [memory] [start-up]

With no argument it runs all five parts. vllm and memory take 12 CPU minutes, and need
scripts/install-vllm, and azure_conv.csv and mooncake_conversation.jsonl in benchmarks/traces/. Each
figure is for a whole process of the built-in engine with all checks on, on two shared AMD EPYC
cores with Python 3.11. CPU seconds vary by a factor of two there, so contenders take turns, and a
ratio is the median of three rounds.

vllm: the target is ten times the speed of vLLM 0.33.0's scheduler, or eight times with async
scheduling, and no row meets it. vLLM's clock runs only inside add_request, schedule and
update_from_output. Both sides must report the same steps, tokens, preemptions and finished
requests. On 2,000 Azure or 500 Mooncake requests, kvsan is so many times as fast:

\b
  scenario         plain  async  async, 3 drafts  plain: CPU s of vLLM, of kvsan
  azure-full       6.7    6.2    3.0              10.8, 1.66
  azure-hybrid     4.1    6.1    2.2              11.7, 2.94
  mooncake-full    4.5    4.7    2.6              4.0, 0.93
  mooncake-hybrid  3.7    4.4    2.3              7.1, 1.95

vLLM's time follows its rows, and kvsan's the blocks that change hands, so drafts and windows lower
the ratio. The profile is flat. mypyc saves a quarter to a third for a build of over three minutes,
and would still miss the targets, so kvsan stays pure Python.

scaling: ten times the size may take 12 times as long, less a one-request run. It takes 9.0 to 10.4
for requests (up to 12.7 on a busy machine), 6.3 for the context and 0.8 for the pool. Peak memory
stays at 34 to 41 MB, but is 74 MB for 270,000 blocks.

page: on a million blocks, --html may double a run's time and memory. It takes 1.06 and 1.03 times
as much on synthetic.toml, and 1.55 and 1.00 on stale-page-reuse.

memory: the target is 1 GB. Mooncake's 12,031 conversation requests take 27 CPU s and 51 MB, and a
million short ones from a pipe take 174 s and 85 MB.

start-up: the target is 0.5 CPU s. --help takes 0.36, and a run of stale-page-reuse 0.27.

Measured once by hand, --cross-check in Triton's interpreter takes 4.7 CPU s and 334 MB on
stale-page-reuse, and 31 s and 432 MB on azure-mixed.toml with --fixed --limit 1500.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

import click

HERE = Path(__file__).resolve().parent
PLAIN = [
    HERE / f"{trace}-{layout}.toml"
    for trace in ("azure", "mooncake")
    for layout in ("full", "hybrid")
]
SYNTHETIC = HERE / "synthetic.toml"
ASYNC = {"config.async_scheduling": True}
MODES: dict[str, tuple[dict[str, Any], int]] = {
    "plain": ({}, 10),
    "async": (ASYNC, 8),
    "async, 3 drafts": ({**ASYNC, "config.speculative.k": 3}, 8),
}
"""Each has its settings, and how many times as fast as vLLM's scheduler kvsan is to be."""
MOST_GROWTH, MOST_PAGE_COST, MOST_MEGABYTES, MOST_START_SECONDS = 12, 2, 1000, 0.5
MOST_MEMORY_GROWTH = 1.25
"""For ten times the requests. Memory must not follow a trace's length."""
_RSS_PER_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e6 / 1024


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float
    output: str

    @property
    def stats(self) -> dict[str, Any]:
        result = json.loads(self.output)
        if result["status"] != "clean":
            raise click.ClickException(f"{result['scenario']} is not clean, so it ended early")
        return dict(result["stats"])


class Line(NamedTuple):
    cells: list[str]
    met: bool


@dataclass
class Bench:
    environment: dict[str, str]
    repeats: int
    scenarios: list[Path]
    vllm_python: str
    scratch: Path

    def kvsan(self, *arguments: object, stdin: Iterable[str] = (), exits: int = 0) -> Cost:
        """One whole process, from the interpreter's start to its exit."""
        command = [sys.executable, "-m", "sim", *map(str, arguments)]
        with TemporaryFile("w+") as output:
            start = time.perf_counter()
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, env=self.environment, text=True
            )
            assert child.stdin
            with child.stdin:
                child.stdin.writelines(stdin)
            _, status, usage = os.wait4(child.pid, 0)
            wall, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
            if child.returncode != exits:
                raise click.ClickException(f"{' '.join(command)} exited {child.returncode}")
            output.seek(0)
            megabytes = usage.ru_maxrss / _RSS_PER_MEGABYTE
            return Cost(usage.ru_utime + usage.ru_stime, wall, megabytes, output.read())

    def run(self, scenario: Path, *settings: str, stdin: Iterable[str] = ()) -> Cost:
        options = [f"--set={setting}" for setting in settings]
        return self.kvsan("run", scenario, "--json", *options, stdin=stdin)


def against_vllm(bench: Bench) -> Iterator[Line]:
    """Scenario | Scheduling | vLLM's scheduler, CPU s | kvsan, CPU s | Times as fast | Range"""
    command = [bench.vllm_python, str(HERE / "speed_vllm.py")]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=bench.environment, **pipes) as server:
        for mode, scenario in product(MODES, bench.scenarios):
            settings, target = MODES[mode]
            options = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
            ours, theirs = [bench.run(scenario, *options)], []
            for _ in range(bench.repeats):
                theirs.append(_seconds_of_vllm(server, scenario, settings, ours[0].stats))
                ours.append(bench.run(scenario, *options))
            # Each of vLLM's runs is held against kvsan's just before and just after it.
            ratios = [2 * one / (ours[n].cpu + ours[n + 1].cpu) for n, one in enumerate(theirs)]
            seconds = f"{median(theirs):.1f}", f"{median(one.cpu for one in ours):.2f}"
            spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
            cells = [f"`{scenario.stem}`", mode, *seconds, f"{median(ratios):.1f}", spread]
            yield Line(cells, median(ratios) >= target)


def _seconds_of_vllm(
    server: subprocess.Popen[str], scenario: Path, settings: dict[str, Any], stats: dict[str, Any]
) -> float:
    assert server.stdin
    assert server.stdout
    print(json.dumps([str(scenario), settings]), file=server.stdin, flush=True)
    answer = json.loads(server.stdout.readline() or '{"error": "vLLM has crashed"}')
    if "error" in answer:
        raise click.ClickException(answer["error"])
    ours = {key: stats[key] for key in answer["work"]}
    if answer["work"] != ours:
        raise click.ClickException(f"{scenario}: vLLM did {answer['work']}, and kvsan {ours}")
    return float(answer["seconds"])


def scaling(bench: Bench) -> Iterator[Line]:
    """Ten times the | From | CPU time, ratio | Peak memory, MB"""
    synthetic = "workload.synthetic"

    def context(tokens: int) -> list[str]:
        shape = f"count = 100, prompt = {tokens * 9 // 10}, output = {tokens // 10}"
        return [f"{synthetic}={{{shape}}}", "config.max_num_seqs=4"]

    def sharing(count: int) -> list[str]:
        shape = "prefixes=1", "prefix_length=2048", "prefix_share=1"
        return [f"{synthetic}.{setting}" for setting in (f"count={count}", *shape)]

    def repeating(count: int) -> list[str]:
        trace = bench.scratch / f"{count}.jsonl"
        trace.write_text("".join(_equal_prompts(count)))
        workload = f"trace = {json.dumps(str(trace))}, tokens_per_id = 32, step_ms = 25"
        # Memory follows the blocks that were ever used, so the smaller run too must fill the pool.
        return [f"workload={{{workload}}}", "config.num_blocks=2000"]

    knobs: list[tuple[str, int, Callable[[int], list[str]]]] = [
        ("requests", 1000, lambda count: [f"{synthetic}.count={count}"]),
        ("requests with one shared prefix", 1000, sharing),
        ("requests with equal prompts", 2000, repeating),
        ("context length", 10_000, context),
        ("pool", 27_000, lambda blocks: [f"config.num_blocks={blocks}"]),
    ]
    for name, size, settings in knobs:
        contenders = [f"{synthetic}.count=1"], settings(size), settings(10 * size)
        rounds = [[bench.run(SYNTHETIC, *one) for one in contenders] for _ in range(bench.repeats)]
        growth = median(
            (big.cpu - idle.cpu) / (small.cpu - idle.cpu) for idle, small, big in rounds
        )
        _, small, big = rounds[0]
        flat = (
            not name.startswith("requests") or big.megabytes <= MOST_MEMORY_GROWTH * small.megabytes
        )
        memory = f"{small.megabytes:.0f} to {big.megabytes:.0f}"
        yield Line([name, f"{size:,}", f"{growth:.1f}", memory], growth <= MOST_GROWTH and flat)


def _equal_prompts(count: int) -> Iterator[str]:
    """Each caches its last block once more, and the longer prompts look beyond the shorter."""
    for row in range(count):
        ids = [1] if row < 2 or row % 2 else [1, 2, 3]
        lengths = {"input_length": 32 * len(ids), "output_length": 2}
        yield json.dumps({"timestamp": 100 * row, **lengths, "hash_ids": ids}) + "\n"


def page(bench: Bench) -> Iterator[Line]:
    """With `--html`, on a million blocks | CPU time, ratio | Peak memory, ratio"""
    for scenario, status in ((SYNTHETIC, 0), ("stale-page-reuse", 1)):
        plain = "run", scenario, "--set=config.num_blocks=1000000"
        drawn = *plain, "--html", bench.scratch / "page.html"
        rounds = [
            (bench.kvsan(*plain, exits=status), bench.kvsan(*drawn, exits=status))
            for _ in range(bench.repeats)
        ]
        cpu = median(with_page.cpu / bare.cpu for bare, with_page in rounds)
        peak = median(with_page.megabytes / bare.megabytes for bare, with_page in rounds)
        cells = [f"`{Path(scenario).stem}`", f"{cpu:.2f}", f"{peak:.2f}"]
        yield Line(cells, max(cpu, peak) < MOST_PAGE_COST)


def memory(bench: Bench) -> Iterator[Line]:
    """Trace | Requests finished | CPU s | Peak memory, MB"""

    def line(name: str, cost: Cost) -> Line:
        stats = cost.stats
        cells = [f"{stats['requests_finished']:,}", f"{cost.cpu:.0f}", f"{cost.megabytes:.0f}"]
        whole = stats["requests_finished"] == stats["requests_total"]
        return Line([name, *cells], whole and cost.megabytes < MOST_MEGABYTES)

    yield line(
        "Mooncake conversation", bench.run(HERE / "mooncake-full.toml", "workload.limit=1000000")
    )
    options = "--trace=-", "--limit=1000000", "--json"
    streamed = bench.kvsan("run", HERE / "azure-full.toml", *options, stdin=_short_requests(10**6))
    yield line("Short requests, from a pipe", streamed)


def _short_requests(count: int) -> Iterator[str]:
    rng = Random(0)
    yield "arrived_at,num_prefill_tokens,num_decode_tokens\n"
    for row in range(count):
        yield f"{row / 200:.3f},{rng.randint(8, 64)},{rng.randint(1, 8)}\n"


def start_up(bench: Bench) -> Iterator[Line]:
    """Command | CPU s | Least wall s"""
    for arguments in (["--help"], ["run", "stale-page-reuse"]):
        costs = [bench.kvsan(*arguments) for _ in range(3 * bench.repeats)]
        cpu, wall = median(one.cpu for one in costs), min(one.wall for one in costs)
        cells = [f"`kvsan {' '.join(arguments)}`", f"{cpu:.2f}", f"{wall:.2f}"]
        yield Line(cells, cpu < MOST_START_SECONDS)


PARTS = {
    "vllm": against_vllm,
    "scaling": scaling,
    "page": page,
    "memory": memory,
    "start-up": start_up,
}


def _vllm_python() -> str:
    """That of scripts/install-vllm, if it has been run."""
    python = Path(HERE.parent, os.environ.get("KVSAN_VLLM_VENV", ".venv-vllm"), "bin/python")
    return str(python) if python.exists() else sys.executable


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--repeats", default=3, type=click.IntRange(1), help="Take the median of this many.")
@click.option(
    "--scenario",
    "scenarios",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="Race vLLM on this file, and not on the usual four. May be repeated.",
)
def main(parts: tuple[str, ...], repeats: int, scenarios: tuple[Path, ...]) -> None:
    missed = 0
    with TemporaryDirectory(prefix="kvsan-speed-") as scratch:
        # An installed package has its bytecode, so compiling is no part of a run.
        environment = {"PYTHONPYCACHEPREFIX": scratch, **os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        paths = [str(HERE.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment["PYTHONPATH"] = os.pathsep.join(paths)
        bench = Bench(environment, repeats, list(scenarios or PLAIN), _vllm_python(), Path(scratch))
        bench.run(SYNTHETIC, "workload.limit=1")
        for part in parts or PARTS:
            heads = [*(PARTS[part].__doc__ or "").split(" | "), "Target"]
            print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|", flush=True)
            for line in PARTS[part](bench):
                print(
                    f"| {' | '.join(line.cells)} | {'met' if line.met else 'MISSED'} |", flush=True
                )
                missed += not line.met
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
