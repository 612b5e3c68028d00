"""These functions say what a policy costs, which a comparison shows below each outcome."""

from collections.abc import Callable

from sim.caches.groups import GROUPS
from sim.report.words import counted, in_bytes
from sim.result import Result


def cost_of(key: str) -> tuple[str, Callable[[Result], str]]:
    """Return the name of the cost that matters for this key, and a function that reads it."""
    return _COSTS.get(key, ("the steps taken, and the preemptions", _work))


def _zeroing(result: Result) -> str:
    pages = result.stats.pages_zeroed
    return f"{counted(pages, 'page')}, {in_bytes(result.stats.bytes_zeroed)}" if pages else "none"


def _work(result: Result) -> str:
    return f"{counted(result.stats.steps, 'step')}, {result.stats.preemptions:,} preempted"


def _blocks(result: Result) -> str:
    paged = [group for group in result.groups if GROUPS[group.kind].is_attention]
    return "block " + ", ".join(dict.fromkeys(str(group.block_size) for group in paged))


def _formats(result: Result) -> str:
    names = [(group.dtype, group.indexer_dtype) for group in result.groups]
    return ", ".join(dict.fromkeys(f"{own} + {index}" if index else own for own, index in names))


_COSTS: dict[str, tuple[str, Callable[[Result], str]]] = {
    **dict.fromkeys(
        ("design.preset", "design.zeroing", "design.load_zeroing"), ("what was zeroed", _zeroing)
    ),
    "design.ring_sizing": (
        "the ring slots that each request holds",
        lambda result: counted(result.stats.ring_slots, "slot"),
    ),
    "design.block_sizing": ("the manager's block size", _blocks),
    "design.dtype_resolution": ("the formats stored (cache + indexer)", _formats),
    "design.scale_calibration": (
        "how often a layer calibrated",
        lambda result: counted(result.stats.calibrations, "calibration"),
    ),
}
