"""Check each deployment in a folder, and print its verdict and what it cost.

    python benchmarks/check_deployments.py FOLDER [--vllm-version V] [--plan-only]

Each subfolder has a model's config.json. It may have a deployment.json with `gpu`, `flags`, `env`
and `vllm`, and the `start-up.log` of a real server, whose figures are put beside kvsan's. Answers
from an earlier time are not used. It needs psutil.

The inputs are not in this repository. They are config.json files from the Hugging Face hub, flags
from vLLM's recipes and the models' cards, and logs from public repositories.

\b
  28 published deployments  0.26.0  0.33.0  0.36.0
  model known               25      28      28
  clean                     13      17      20
  a finding                 7       5       5
  refused                   3       4       3
  unchecked                 2       2       0

The findings on 0.36.0 are all one-token-prompt. Unchecked are a model that fits only with less than
the usual memory set aside, and MLA under context parallelism. Of 61 architectures with a real
config, 0.36.0 plans 59 with 20 GB of cache. The other two need config classes that were not at
hand. Qwen3.5-397B with MTP takes 45 s and 2.7 GiB on two cores, with the release cached and without
shrinking or remedies.

Given the memory that a real server's log states, the plan has this capacity. The block size is the
log's wherever that gives one, and the weights are within 4% of the log's.

\b
  model                      card       vLLM    tokens      in the log
  GLM-5.2 NVFP4, TP 4        GB200      0.26.0  1,139,456   1,139,456
  DeepSeek V4 Flash, DSpark  B300       0.26.0  913,689     913,657
  Qwen3.8-27B                DGX Spark  0.27.1  786,432     786,432
  Nemotron 3 Ultra, TP 8     MI300X     0.29.0  3,523,252   3,490,022
  DeepSeek V4.1 Flash, TP 8  H100       0.30.0  6,442,614   6,435,008
  DeepSeek V4.1 Flash, TP 4  H200       0.30.0  18,327,005  18,326,608
  Qwen3.5-9B                 RTX 5090   0.30.0  204,427     204,427
  Llama 3.1 8B               A100       0.31.0  460,464     460,496
  Qwen3-8B, as on a 4090     RTX 3090   0.33.0  12,880      12,912
  Gemma 4 26B NVFP4          L40S       0.33.0  1,292,133   1,199,893

Gemma's command line is not public, so its flags are incomplete. The configs of Qwen3.8-27B and of
DeepSeek's models are those of their nearest siblings, and Qwen3.5-9B is inferred from its
description.
"""

import json
import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any
from unittest.mock import patch

import click
import psutil

from sim.cache import Memo
from sim.engines.planning.command_line import Command
from sim.engines.planning.plan import GIB, Plan
from sim.engines.vllm.planning.memory import read_log
from sim.engines.vllm.project import releases
from sim.errors import CannotCheck
from sim.search.check.deployment import Deployment
from sim.search.check.examine import examine
from sim.search.check.options import CheckOptions
from sim.search.check.verdict import block_size_of
from sim.search.check.vllm.deployment import VllmDeployment

LOG = "start-up.log"


class Memory(Thread):
    """It notes the most that kvsan and vLLM's processes hold together."""

    peak_bytes = 0

    def run(self) -> None:
        while True:
            with suppress(psutil.Error):
                processes = psutil.Process(), *psutil.Process().children(recursive=True)
                held = sum(process.memory_info().rss for process in processes)
                self.peak_bytes = max(self.peak_bytes, held)
            time.sleep(0.5)


def read(folder: Path, version: str, gpu: str, flags: list[str]) -> Deployment:
    file, log = folder / "deployment.json", folder / LOG
    given: dict[str, Any] = json.loads(file.read_text()) if file.exists() else {}
    command = Command([], given.get("env", {}), given.get("flags", flags))
    measured = read_log(log) if log.exists() else None
    version = given.get("vllm", version)
    return VllmDeployment(str(folder), command, given.get("gpu", gpu), version, measured=measured)


def outcome(deployment: Deployment, plans_only: bool) -> tuple[str, str, Plan | None]:
    """Return the verdict, its cause, and the plan."""
    try:
        if plans_only:
            with deployment.in_force():
                answer = deployment.plan().answer
            return "refused" if answer.refusal else "planned", answer.refusal or "", answer.plan
        verdict = examine(deployment, CheckOptions(shrinks=False))
    except CannotCheck as error:
        return "unchecked", error.unchecked.what, None
    result = verdict.result
    causes = [result.refusal, verdict.stress.workload * bool(result.findings)]
    causes += [entry.what for entry in result.unchecked]
    return result.outcome, "; ".join(filter(None, causes)), verdict.plan


def beside_the_log(plan: Plan, log: Path) -> str:
    text, measured = log.read_text(), read_log(log)
    block, weights = (
        match[1] if (match := re.search(words, text)) else "none"
        for words in (r"attention block size to (\d+)", r"Model loading took ([\d.]+)")
    )
    least, most = (plan.room_bytes - one for one in (plan.overhead.most, plan.overhead.least))
    return (
        f"block {block_size_of(plan)} ({block}), {plan.token_capacity:,} tokens "
        f"({measured.tokens:,}), weights {plan.weight_bytes / GIB:.2f} ({weights}), cache "
        f"{least / GIB:.1f} to {most / GIB:.1f} ({measured.kv_memory_bytes / GIB:.2f})"
    )


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("flags", nargs=-1)
@click.option("--vllm-version", default=releases.tested[-1])
@click.option("--gpu", default="b300", help="It and the FLAGS are for a model with none.")
@click.option("--plan-only", is_flag=True, help="Run no workload.")
def main(
    folder: Path, flags: tuple[str, ...], vllm_version: str, gpu: str, plan_only: bool
) -> None:
    found = [read(one.parent, vllm_version, gpu, [*flags]) for one in folder.glob("*/config.json")]
    found.sort(key=lambda one: (one.version, one.gpu, str(one.command.variables), one.model))
    counts, memory = Counter[str](), Memory(daemon=True)
    memory.start()
    with patch.object(Memo, "get", lambda memo: None):
        for deployment in found:
            start, place = time.time(), Path(deployment.model or "")
            verdict, cause, plan = outcome(deployment, plan_only)
            counts[verdict] += 1
            if plan and deployment.measured:
                cause += beside_the_log(plan, place / LOG)
            print(
                f"| {place.name} | {verdict} | {time.time() - start:.0f} s | {cause} |", flush=True
            )
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    print(f"All processes together held at most {memory.peak_bytes / GIB:.1f} GiB.")


if __name__ == "__main__":
    main()
