"""Plan a model's KV cache as `vllm serve` would, without vLLM."""

from collections import Counter
from dataclasses import asdict, replace

from sim.caches.groups import Kind
from sim.config.backends import known_bad
from sim.engines.vllm.planning.alignment import Aligned, align, kernels_of
from sim.engines.vllm.planning.flags import Flags, parse_flags
from sim.engines.vllm.planning.grouping import group_pages
from sim.engines.vllm.planning.model import Model, read_model
from sim.engines.vllm.planning.pages import (
    Page,
    conv_dtype,
    indexer_dtype,
    layer_pages,
    scale_source,
)
from sim.engines.vllm.planning.pool import size_pool
from sim.engines.vllm.planning.result import Footprint, Plan, PlannedGroup
from sim.engines.vllm.planning.scheduling import Scheduling, plan_drafting, plan_scheduling
from sim.engines.vllm.planning.startup import Startup, start
from sim.engines.vllm.planning.versions import DEFAULT_VERSION

__all__ = ["Flags", "Model", "Plan", "PlannedGroup", "parse_flags", "plan", "read_model"]

DEFAULT_GPU = "h100"


def plan(
    model: Model,
    flags: Flags | None = None,
    gpu: str = DEFAULT_GPU,
    vllm_version: str = DEFAULT_VERSION,
) -> Plan:
    """It raises `InputError`, or `Refusal` where no layout exists; else see `Plan.refusal`."""
    startup = start(model, flags or Flags(), gpu, vllm_version)
    drafting = plan_drafting(startup)
    scheduling = plan_scheduling(startup, drafting)
    pages = layer_pages(startup, drafting)
    aligned = align(startup, scheduling, pages)
    grouped = group_pages(startup, drafting, aligned.pages)
    groups = tuple(_describe(startup, aligned, group) for group in grouped)
    _check_align_mode(startup, scheduling, aligned, groups)
    pool = size_pool(startup, drafting, scheduling, aligned, grouped)
    settings = asdict(replace(scheduling, max_model_len=pool.max_model_len))
    concurrency = pool.num_blocks / pool.blocks_per_request
    formats = {dtype for group in groups for dtype in group.layer_dtypes}
    if startup.model.states:
        formats.add(conv_dtype(startup))  # A Mamba page begins with its convolution state.
    kernels = kernels_of(startup, [page for page in pages if page.backend])
    indexer, scales = indexer_dtype(startup), scale_source(startup, pages)
    return Plan(
        architecture=startup.model.architecture,
        version=startup.version,
        release=startup.release,
        device=startup.device.name,
        dtype=startup.dtype,
        kv_option=startup.kv_option,
        backends=tuple(dict.fromkeys(kernels)),
        groups=groups,
        formats_share_bytes=len(groups) > 1 and len(formats) > 1,
        state_block_size=aligned.state_block_size,
        mamba_mode=aligned.mamba_mode,
        indexer_dtype=indexer,
        scale_source=scales,
        checkpoint_kv=startup.model.quantisation.kv_format,
        num_blocks=pool.num_blocks,
        pool_source=pool.source,
        block_bytes=pool.block_bytes,
        blocks_per_request=pool.blocks_per_request,
        token_capacity=int(concurrency * pool.max_model_len),
        concurrency=concurrency,
        weight_bytes=pool.weight_bytes,
        footprint=_footprint([page for page in pages if page.layer < startup.model.depth]),
        config={key: value for key, value in settings.items() if value is not None},
        refusal=next(iter(startup.refusals), None),
        shortage=pool.shortage,
        kernel_faults=tuple(dict.fromkeys(startup.kernel_faults)),
        unchecked=tuple(dict.fromkeys(startup.unchecked)),
        notes=tuple(dict.fromkeys(startup.notes)),
        not_checked=tuple(dict.fromkeys(startup.not_checked)),
    )


def _describe(startup: Startup, aligned: Aligned, pages: list[Page]) -> PlannedGroup:
    own = [page for page in pages if page.role != "index"]
    dtypes = Counter(page.dtype for page in own)
    page = next(page for page in own if page.dtype == dtypes.most_common(1)[0][0])
    group = PlannedGroup(
        kind=page.kind,
        layers=len(own),
        draft_layers=sum(each.layer >= startup.model.depth for each in own),
        dtype=page.dtype,
        layer_dtypes=dict(dtypes),
        block_size=page.block_size,
        kernel_block_size=page.block_size,
        page_bytes=sum(each.bytes for each in pages),
        kv_heads=page.kv_heads or None,
        head_size=page.head_size or None,
    )
    if page.kind == Kind.RING:
        unsized = replace(group, block_size=None, kernel_block_size=None, page_bytes=None)
        return replace(unsized, compress_ratio=page.span)
    if page.kind == Kind.MAMBA:
        mode = "none" if aligned.mamba_mode == "none" else "align"
        return replace(group, mode=mode, state_bytes=page.state_bytes)
    kernel_block_size = _kernel_block_size(startup, pages)
    _note_kernel_faults(startup, page, kernel_block_size)
    return replace(
        group,
        kernel_block_size=kernel_block_size,
        backend=page.backend,
        mla=page.role == "mla",
        indexer=len(own) < len(pages),
        window=page.span if page.kind == Kind.SLIDING else None,
        chunk=page.span if page.kind == Kind.CHUNKED_LOCAL else None,
    )


def _kernel_block_size(startup: Startup, pages: list[Page]) -> int:
    kernels, block_size = kernels_of(startup, pages), pages[0].block_size
    listed = {size for kernel in kernels if not kernel.any_multiple for size in kernel.block_sizes}
    for size in sorted({block_size, *listed}, reverse=True):
        if block_size % size == 0 and all(each.kernel_block_size(size) == size for each in kernels):
            return size
    offers = "; ".join(f"{kernel.name} needs multiples of {kernel.smallest}" for kernel in kernels)
    startup.refusals.append(f"no kernel block divides the block size {block_size}: {offers}")
    return block_size


def _note_kernel_faults(startup: Startup, page: Page, kernel_block_size: int) -> None:
    for bad in known_bad(page.backend, startup.device.name, page.head_size):
        if kernel_block_size not in bad.block_sizes:
            continue
        if startup.release in bad.vllm_versions:
            startup.kernel_faults.append(
                f"the kernel gets pages of {kernel_block_size}, and {bad.reason}; {bad.fix}"
            )
        elif bad.head_size:
            startup.notes.append(f"{bad.reason}, but not in this release: {bad.fix}")


def _check_align_mode(
    startup: Startup, scheduling: Scheduling, aligned: Aligned, groups: tuple[PlannedGroup, ...]
) -> None:
    """0.26.0 moves on only by whole blocks in align mode."""
    mode = aligned.mamba_mode if startup.model.states else startup.flags.get("--mamba-cache-mode")
    if mode != "align" or startup.version != "0.26.0":
        return
    block_size = min(group.block_size for group in groups if group.block_size)
    limits = {
        "--max-num-batched-tokens": scheduling.max_num_batched_tokens,
        "--long-prefill-token-threshold": scheduling.long_prefill_token_threshold,
    }
    for flag, tokens in limits.items():
        if 0 < tokens < block_size:
            startup.refusals.append(
                f"in Mamba's align mode, {flag} {tokens:,} must reach the block size {block_size:,}"
            )


def _footprint(pages: list[Page]) -> Footprint:
    own = [page for page in pages if page.role in ("kv", "mla")]
    return Footprint(
        unbounded_per_token=sum(page.slot_bytes for page in own if page.kind == Kind.FULL),
        windowed_per_token=sum(page.slot_bytes for page in own if page.kind != Kind.FULL),
        indexer_per_token=sum(
            page.slot_bytes // page.tokens_per_slot for page in pages if page.role == "index"
        ),
        state_per_request=sum(page.state_bytes for page in pages if page.role != "ple"),
    )
