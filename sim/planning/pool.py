"""The pool: how many blocks fit the GPU, and how many tokens they stand for."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import partial

from sim.core.formats import FORMATS
from sim.core.groups import ceil_div
from sim.planning.alignment import Aligned
from sim.planning.drafting import Drafting
from sim.planning.pages import Page
from sim.planning.scheduling import GIB, Scheduling
from sim.planning.startup import Startup

WORKING_BYTES = 4 * GIB
"""Assumed for activations, CUDA graphs and the runtime. vLLM measures this on the GPU."""


@dataclass(frozen=True)
class Pool:
    num_blocks: int
    source: str
    block_bytes: int
    blocks_per_request: int
    max_model_len: int
    weight_bytes: int


@dataclass(frozen=True)
class Demand:
    """What decides the most blocks that one request can hold."""

    in_flight_tokens: int
    extra_window: int
    aligned: Aligned
    drafts: int

    def blocks(self, groups: list[list[Page]], length: int) -> int:
        return sum(self._blocks(group[0], length) for group in groups)

    def _blocks(self, page: Page, length: int) -> int:
        if page.kind == "ring":
            return 1
        if page.kind == "mamba":
            states = {"none": 1, "align": 2 + self.aligned.checkpoints}
            every_block = ceil_div(length, page.block_size)
            return states.get(self.aligned.mamba_mode, every_block) + self.drafts
        if page.kind == "sliding":
            held = page.span - 1 + self.extra_window + self.in_flight_tokens
            return ceil_div(min(held, length), page.block_size) + 1
        held = page.span + self.in_flight_tokens if page.span else length
        return ceil_div(min(held, length), page.block_size)


def size_pool(
    startup: Startup,
    drafting: Drafting,
    scheduling: Scheduling,
    aligned: Aligned,
    groups: list[list[Page]],
) -> Pool:
    batches = startup.stages + scheduling.async_scheduling
    many_modules = startup.latest and drafting.method == "mtp" and len(drafting.layers) > 1
    extra_window = (drafting.drafts - 1) * many_modules
    demand = Demand(
        batches * scheduling.max_num_batched_tokens, extra_window, aligned, drafting.drafts
    )
    needed = partial(demand.blocks, groups)
    block_bytes = _block_bytes(startup, groups)
    weight_bytes = _weight_bytes(startup, drafting)
    num_blocks, source = _blocks(startup, block_bytes, weight_bytes)
    usable = num_blocks - startup.latest  # the older releases forget the null block here
    length = scheduling.max_model_len
    longest = bisect_right(range(1, length + 1), usable, key=needed)
    if startup.flags.get("--max-model-len") == -1 and longest > 1:
        length = longest
    if source == "minimum":
        num_blocks = needed(length) + 1
    elif longest < length:
        shortfall = (
            f"one request of {length:,} tokens needs {needed(length):,} blocks, and the pool has "
            f"{max(usable, 0):,} to give; --max-model-len {longest} would fit"
        )
        if source == "flag":
            startup.refusals.append(shortfall)
        else:
            startup.notes.append(f"by the estimate, vLLM would not start: {shortfall}")
    return Pool(num_blocks, source, block_bytes, needed(length), length, weight_bytes)


def _block_bytes(startup: Startup, groups: list[list[Page]]) -> int:
    """A block is as wide as its widest group, on the pipeline stage where that is most."""
    stages, depth = startup.stages, startup.model.depth
    # Spare layers go to the stages before the last, from the back.
    counts = [
        depth // stages + (0 < stages - 1 - stage <= depth % stages) for stage in range(stages)
    ]
    stage_of = [stage for stage, count in enumerate(counts) for _ in range(count)]
    widest = 0
    for group in groups:
        widths = [0] * stages
        for page in group:
            widths[stage_of[min(page.layer, depth - 1)]] += page.bytes
        widest = max(widest, *widths)
    return widest


def _weight_bytes(startup: Startup, drafting: Drafting) -> int:
    model = startup.model
    total = model.weights.bytes_in(FORMATS[startup.dtype].bits, model.quantisation)
    total += total * len(drafting.layers) // model.depth
    return total // (startup.tensor_ranks * startup.stages)


def _blocks(startup: Startup, block_bytes: int, weight_bytes: int) -> tuple[int, str]:
    flags, device = startup.flags, startup.device
    if blocks := flags.get("--num-gpu-blocks-override"):
        return blocks, "flag"
    if memory := flags.get("--kv-cache-memory-bytes"):
        return memory // block_bytes, "flag"
    budget = int(device.memory_bytes * flags.get("--gpu-memory-utilization", 0.92))
    terms = (
        f"{budget / GIB:,.1f} GiB of the {device.name}, less about {weight_bytes / GIB:,.1f} GiB "
        f"of weights and {WORKING_BYTES // GIB} GiB of working memory"
    )
    blocks = (budget - weight_bytes - WORKING_BYTES) // block_bytes
    if blocks > 1:
        startup.notes.append(f"the pool's size is an estimate: {terms}")
        return blocks, "estimate"
    startup.notes.append(
        f"by the estimate, the model does not fit: {terms}, leaves no pool; it needs more memory "
        "(--tensor-parallel-size, --gpu-memory-utilization), and the pool shown is the smallest "
        "that serves one request"
    )
    return 0, "minimum"
