"""Work out how many blocks fit the GPU, and how many tokens they stand for."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import partial

from sim.caches.formats import FORMATS
from sim.caches.groups import Kind, ceil_div
from sim.engines.vllm.planning.alignment import Aligned
from sim.engines.vllm.planning.pages import Page
from sim.engines.vllm.planning.quantisation import Quantisation
from sim.engines.vllm.planning.result import PoolSource, Shortage
from sim.engines.vllm.planning.scheduling import GIB, Drafting, Scheduling
from sim.engines.vllm.planning.startup import Startup
from sim.errors import CannotCheck

WORKING_BYTES = 4 * GIB
"""This is assumed for activations, CUDA graphs and the runtime. vLLM measures this on the GPU."""
LEAST_SHARE = 0.95
"""The weights are taken to need at least this share of their estimate."""
_MARGINS = {PoolSource.FLAG: 1, PoolSource.ESTIMATE: 0.8}
"""A context is said to fit only if it takes no more than this share of the pool."""


@dataclass(frozen=True)
class PoolSize:
    num_blocks: int
    source: PoolSource
    block_bytes: int
    blocks_per_request: int
    max_model_len: int
    weight_bytes: int
    shortage: Shortage | None


@dataclass(frozen=True)
class Demand:
    """These values decide the most blocks that one request can hold."""

    in_flight_tokens: int
    extra_window: int
    aligned: Aligned
    drafts: int

    def blocks(self, groups: list[list[Page]], length: int) -> int:
        return sum(self._blocks(group[0], length) for group in groups)

    def _blocks(self, page: Page, length: int) -> int:
        if page.kind == Kind.RING:
            return 1
        if page.kind == Kind.MAMBA:
            states = {"none": 1, "align": 2 + self.aligned.checkpoints}
            every_block = ceil_div(length, page.block_size)
            return states.get(self.aligned.mamba_mode, every_block) + self.drafts
        if page.kind == Kind.SLIDING:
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
) -> PoolSize:
    batches = startup.stages + scheduling.async_scheduling
    many_modules = startup.latest and drafting.method == "mtp" and len(drafting.layers) > 1
    extra_window = (drafting.drafts - 1) * many_modules
    demand = Demand(
        batches * scheduling.max_num_batched_tokens, extra_window, aligned, drafting.drafts
    )
    needed = partial(demand.blocks, groups)
    block_bytes = _block_bytes(startup, groups)
    quantisation = _quantisation(startup)
    weight_bytes = _weight_bytes(startup, drafting, quantisation)
    if quantisation.method and not quantisation.weight_bits:
        quantisation = replace(quantisation, weight_bits=2, experts_only=False)  # It may be any.
    least_weights = LEAST_SHARE * _weight_bytes(startup, drafting, quantisation)
    num_blocks, source = _blocks(startup, block_bytes, weight_bytes)
    usable = num_blocks - startup.latest  # the older releases forget the null block here
    length = scheduling.max_model_len
    longest = bisect_right(range(1, length + 1), usable, key=needed)
    fitted = startup.flags.get("--max-model-len") == -1
    if fitted and longest > 1:
        length = longest
    shortage, memory = None, startup.device.memory_bytes
    given = source == PoolSource.FLAG
    if source == PoolSource.MINIMUM:
        num_blocks = needed(length) + 1
        least_pool = needed(1 if fitted else length) * block_bytes
        reason = f"the weights leave no room for a cache: {_terms(startup, weight_bytes)}"
        shortage = Shortage(reason, least_weights + least_pool > _budget(startup))
    elif longest < length:
        reason = (
            f"one request of {length:,} tokens needs {needed(length):,} blocks, and the pool has "
            f"{'about ' * (not given)}{max(usable, 0):,} to give"
        )
        certain = least_weights + needed(length) * block_bytes > _budget(startup)
        shortage = Shortage(reason, certain or given, int(longest * _MARGINS[source]))
        if given:
            startup.refusals.append(reason)
    elif given and weight_bytes + num_blocks * block_bytes + WORKING_BYTES > memory:
        reason = (
            f"about {weight_bytes / GIB:,.1f} GiB of weights, a pool of "
            f"{num_blocks * block_bytes / GIB:,.1f} GiB and working memory do not fit the "
            f"{memory / GIB:,.1f} GiB of the {startup.device.name}"
        )
        shortage = Shortage(reason, least_weights + num_blocks * block_bytes > memory)
    return PoolSize(num_blocks, source, block_bytes, needed(length), length, weight_bytes, shortage)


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


def _quantisation(startup: Startup) -> Quantisation:
    """`--quantization` picks a kernel for a quantised checkpoint, and narrows any other."""
    own, asked = startup.model.quantisation, startup.flags.get("--quantization")
    if not asked or (own.method and asked.startswith(own.method.partition("_")[0])):
        return own
    if asked == "fp8" and not own.method:
        return replace(own, method=asked, weight_bits=8)
    raise CannotCheck(
        f"--quantization {asked} on a checkpoint whose config says {own.method or 'nothing of it'}",
        "leave it out, and name a checkpoint that is stored in that format",
    )


def _weight_bytes(startup: Startup, drafting: Drafting, quantisation: Quantisation) -> int:
    model, replicas = startup.model, startup.flags.get("--data-parallel-size", 1)
    total = model.weights.bytes_in(FORMATS[startup.dtype].bits, quantisation, replicas)
    total += total * len(drafting.layers) // model.depth
    return total // (startup.tensor_ranks * startup.stages)


def _blocks(startup: Startup, block_bytes: int, weight_bytes: int) -> tuple[int, PoolSource]:
    flags = startup.flags
    if blocks := flags.get("--num-gpu-blocks-override"):
        return blocks, PoolSource.FLAG
    if memory := flags.get("--kv-cache-memory-bytes"):
        return memory // block_bytes, PoolSource.FLAG
    blocks = (_budget(startup) - weight_bytes - WORKING_BYTES) // block_bytes
    if blocks > 1:
        startup.notes.append(f"the pool's size is an estimate: {_terms(startup, weight_bytes)}")
        return blocks, PoolSource.ESTIMATE
    return 0, PoolSource.MINIMUM


def _budget(startup: Startup) -> int:
    flags = startup.flags
    usual = 1.0 if flags.get("--enable-extensible-kv-cache", startup.amended) else 0.92
    return int(startup.device.memory_bytes * flags.get("--gpu-memory-utilization", usual))


def _terms(startup: Startup, weight_bytes: int) -> str:
    return (
        f"{_budget(startup) / GIB:,.1f} GiB of the {startup.device.name}, less about "
        f"{weight_bytes / GIB:,.1f} GiB of weights and {WORKING_BYTES // GIB} GiB of working memory"
    )
