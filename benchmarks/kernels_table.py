"""The kernel benchmark's rows, clock and table."""

import platform
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from importlib.metadata import PackageNotFoundError, version

import kernels_cases as cases
import torch
import triton
from kernels_cases import GQA, MLA, Case, attention

from kvsan_kernels.runtime import INTERPRETED

K = 16 if INTERPRETED else 1024
CONTENDERS = "kvsan", "vLLM", "SDPA flash", "SDPA cuDNN"
LEAST_OF_COPY, MOST_OF_VLLM, MOST_OF_SDPA = 0.8, 1.0, 1.5


def rows() -> dict[str, Callable[[], Case]]:
    def equal(requests: int, length: int) -> list[int]:
        return [min(length, 4) * K] * min(requests, 2) if INTERPRETED else [length * K] * requests

    uneven = [K * (1 + n % 4) - n for n in range(3 if INTERPRETED else 95)] + equal(1, 64)
    listed = {
        f"decode bf16, {requests} x {length}k": partial(
            attention, GQA, "bf16", equal(requests, length), 1
        )
        for requests, length in [(256, 1), (64, 4), (8, 32), (1, 128)]
    }
    listed |= {
        "decode bf16, 95 x 1-4k and 64k": partial(attention, GQA, "bf16", uneven, 1),
        "decode bf16, 64 x 4k, 3 drafts": partial(attention, GQA, "bf16", equal(64, 4), 4),
        "decode fp8, 64 x 8k": partial(attention, GQA, "fp8", equal(64, 8), 1),
        "decode bf16 MLA, 64 x 8k": partial(attention, MLA, "bf16", equal(64, 8), 1),
    }
    for dtype, requests, length in [
        ("bf16", 16, 1),
        ("bf16", 4, 4),
        ("bf16", 1, 16),
        ("fp8", 4, 4),
    ]:
        lengths = equal(requests, length)
        name = f"prefill {dtype}, {requests} x {length}k"
        listed[name] = partial(attention, GQA, dtype, lengths, lengths[0])
    listed["precise decode bf16, 64 x 4k"] = partial(attention, GQA, "bf16", equal(64, 4), 1, True)
    tokens, pages = (K, 2) if INTERPRETED else (64 * K, 8 * K)
    return {
        **listed,
        **{f"write {d}, 64k": partial(cases.write, d, tokens) for d in ("bf16", "fp8", "nvfp4")},
        "zero pages of 64 KiB": partial(cases.zeroing, [64 * K], pages),
        "zero pages of 64, 18 and 4 KiB": partial(cases.zeroing, [64 * K, 18 * K, 4 * K], pages),
    }


def seconds(call: Callable[[], object], repeats: int = 15) -> float:
    """The median over replays of a CUDA graph, which leaves Python's share of a launch out."""
    started = time.perf_counter()
    call()
    if INTERPRETED:
        return time.perf_counter() - started
    graph, calls, times = torch.cuda.CUDAGraph(), 4, []
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    for _ in range(3 + repeats):
        start, stop = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        stop.record()
        times.append((start, stop))
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(stop) for start, stop in times[3:]) / 1e3 / calls


def verdict(name: str, times: dict[str, float], of_copy: float) -> str:
    """A rival that did not run is never counted as beaten."""
    ours, sdpa = times["kvsan"], [taken for who, taken in times.items() if "SDPA" in who]
    targets: dict[str, bool] = {}
    if name.startswith("decode"):
        targets["copy"] = of_copy >= LEAST_OF_COPY
        if "vLLM" in times:
            targets[f"{ours / times['vLLM']:.2f} x vLLM"] = ours <= MOST_OF_VLLM * times["vLLM"]
    elif name.startswith("prefill") and sdpa:
        targets[f"{ours / min(sdpa):.2f} x SDPA"] = ours <= MOST_OF_SDPA * min(sdpa)
    said = (f"{target}: {'met' if met else 'missed'}" for target, met in targets.items())
    return "" if INTERPRETED else "; ".join(said)


def describe() -> str:
    try:
        vllm = version("vllm")
    except PackageNotFoundError:
        vllm = "not installed"
    where = "Triton's interpreter" if INTERPRETED else torch.cuda.get_device_name()
    return (
        f"{where}; Python {platform.python_version()}, torch {torch.__version__}, "
        f"Triton {triton.__version__}, vLLM {vllm}"
    )


def run() -> int:
    torch.manual_seed(0)
    print(describe())
    if INTERPRETED:
        print("A rehearsal: each case runs on tiny tensors, and nothing is timed.")
    copy = cases.copy(K**3)
    bandwidth = copy.moved_bytes / seconds(copy.contenders["torch"])
    if not INTERPRETED:
        print(f"A copy moves {bandwidth / 1e9:,.0f} GB/s, read and written. Times are in us.\n")
    print("| Case |", " | ".join(CONTENDERS), "| kvsan's rate | Target |")
    print("|---|" + "--:|" * (len(CONTENDERS) + 1) + "---|")
    status = 0
    for name, make in rows().items():
        try:
            case = make()
            times = {who: seconds(call) for who, call in case.contenders.items()}
        except Exception:  # A GPU is too rare to give up the other rows for one.
            print(f"{name}: {traceback.format_exc()}", file=sys.stderr)
            status = 1
            continue
        of_copy = case.moved_bytes / times["kvsan"] / bandwidth
        rate = f"{of_copy:.0%} of copy"
        if name.startswith("prefill"):
            rate = f"{case.operations / times['kvsan'] / 1e12:.0f} TFLOP/s"
        cells = [f"{times[who] * 1e6:,.0f}" if who in times else "" for who in CONTENDERS]
        if INTERPRETED:
            cells, rate = [cell and "ran, tiny" for cell in cells], ""
        print("|", " | ".join([name, *cells, rate, verdict(name, times, of_copy)]), "|", flush=True)
    return status
