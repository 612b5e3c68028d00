"""vLLM's own GPU worker, without the profiling and the warm-up that need a real model."""

from bisect import insort
from dataclasses import replace
from typing import Any, ClassVar

from vllm.distributed import get_pp_group
from vllm.v1.worker.gpu_worker import CompilationTimes, Worker

from sim.caches.codecs import Codec, LayerCache
from sim.caches.groups import Group
from sim.engines.device.gpu import CPU, Gpu
from sim.engines.device.layer import Layer
from sim.engines.vllm.cpu import versions
from sim.engines.vllm.cpu.forward import Forward
from sim.engines.vllm.cpu.layers.sharded import joint_pools
from sim.engines.vllm.cpu.model import layers_of
from sim.engines.vllm.cpu.stages import allocate_received
from sim.trace.events import COMPUTE, DEVICE, Pool, Tier

AMPLE_MEMORY = 1 << 35
"""The size of the pool comes from `num_gpu_blocks_override`."""


class StandInWorker(Worker):  # type: ignore[misc]
    node: ClassVar[str] = DEVICE
    """The node that is starting has this name."""
    started: ClassVar[list["StandInWorker"]] = []
    device = property(lambda self: CPU, lambda self, device: None)

    def init_device(self) -> None:
        stage, rank = divmod(self.rank, self.parallel_config.tensor_parallel_size)
        has_own_pool = rank > 0 and self.parallel_config.decode_context_parallel_size == 1
        name = self.node + f" stage {stage}" * bool(stage) + f" rank {rank}" * has_own_pool
        self.gpu = Gpu(name, COMPUTE if name == DEVICE else f"{COMPUTE} {name}")
        self.gpu.select()
        Forward.current = self.forward = Forward(self.gpu, is_first_rank=not self.rank)
        self.pools: list[Pool] = []
        insort(self.started, self, key=lambda worker: worker.rank)
        self.device_config.device_type = "cuda"  # It refuses any other.
        super().init_device()

    def shutdown(self) -> None:
        """vLLM's own would take down the process groups, which the next engine uses."""

    def determine_available_memory(self) -> int:
        return AMPLE_MEMORY

    def compile_or_warm_up_model(self) -> Any:
        runner = self.model_runner
        self._watch_caches(runner.kv_cache_config)
        self.pools = joint_pools(self.pools)
        allocate_received(runner)
        if not self.model_config.enforce_eager:
            runner.capture_model()
        self.forward.order = versions.batch_order(runner)
        if self.speculative_config and get_pp_group().is_last_rank:
            wrong = self.model_config.get_vocab_size() - 1
            versions.replace_drafts(runner, self.forward.guesses, wrong)
        return CompilationTimes(0.0, 0.0)

    def _watch_caches(self, planned: Any) -> None:
        """The first layers of all groups form one pool, the second layers another, and so on."""
        modules, gpu = layers_of(self.vllm_config), self.gpu
        columns = [
            [modules[name] for name in group.layer_names if name in modules]
            for group in planned.kv_cache_groups
        ]
        for depth in range(max(map(len, columns))):
            pool = gpu.pool + (f" layer {depth}" if depth else "")
            for index, (column, theirs) in enumerate(
                zip(columns, planned.kv_cache_groups, strict=True)
            ):
                if depth < len(column):
                    self._watch(
                        column[depth],
                        theirs.layer_names[depth],
                        pool,
                        index,
                        theirs,
                        planned.num_blocks,
                    )
            caches = [column[min(depth, len(column) - 1)].cache for column in columns]
            scheduler = self.scheduler_config
            self.pools.append(
                Pool(
                    name=pool,
                    num_blocks=planned.num_blocks,
                    groups=tuple(cache.group for cache in caches),
                    tier=Tier.DEVICE if self.node == DEVICE else Tier.REMOTE,
                    rank=self.rank,
                    stream=gpu.compute,
                    tiles=tuple(cache.tile for cache in caches),
                    max_num_seqs=scheduler.max_num_seqs,
                    max_num_batched_tokens=scheduler.max_num_batched_tokens,
                )
            )
        gpu.select()

    def _watch(
        self, module: Any, name: str, pool: str, index: int, theirs: Any, blocks: int
    ) -> None:
        group = _as_planned(module.plan.group, versions.block_size_of(theirs))
        codecs = tuple(cache.asked for cache in group.caches)
        cache = module.cache = Layer(name, pool, index, group, codecs, module.plan.tile, blocks)
        cache.first_head = self.rank * module.plan.heads
        module.watch()
        if group.is_attention:
            cache.group = replace(group, kernel_block_size=cache.page_size)
            cache.tile = cache.tile or cache.page_size


def _as_planned(group: Group, block_size: int) -> Group:
    """The sizes in bytes and the width of the table are vLLM's affair, and so are scales."""
    caches = tuple(LayerCache(0, Codec(group.dtype)) for _ in group.caches[:1])
    unknown = dict.fromkeys(("page_bytes", "state_bytes", "token_bytes", "table_width"), 0)
    sizes = {"block_size": block_size, "kernel_block_size": block_size, "offset_bits": 64}
    changes: dict[str, Any] = unknown | sizes
    return replace(group, caches=caches, layers=1, **changes)
