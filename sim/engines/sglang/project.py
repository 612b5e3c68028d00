"""This module says where SGLang's releases, KV code and kernels are."""

from pathlib import Path

from sim.engines.real.project import Project
from sim.engines.real.releases import Releases

LOG = "KVSAN_SGLANG_LOG"
releases = Releases("sglang", "SGLang", Path(__file__).with_name("releases.toml"))

PROJECT = Project(
    releases,
    server="sim.engines.sglang.cpu",
    variables=("SGLANG_", LOG),
    log_advice=f"set {LOG}=1 to see SGLang's log",
    parts={
        "scheduler": (
            *("srt/managers/schedule*", "srt/managers/req.py", "srt/managers/overlap_utils.py"),
            "srt/model_executor/forward_batch_info.py",
        ),
        "radix cache": (
            *("srt/mem_cache/*radix*", "srt/mem_cache/unified_cache/*", "srt/mem_cache/chunk*"),
            *("srt/mem_cache/rust_tree_core/*", "srt/mem_cache/base_prefix_cache.py"),
        ),
        "host cache": (
            *("srt/managers/cache_controller.py", "srt/mem_cache/*host*"),
            *("srt/mem_cache/hybrid_cache/*", "srt/mem_cache/l2_transfer.py"),
        ),
        "allocators and pools": (
            *("srt/mem_cache/*", "kernels/ops/memory/*", "kernels/ops/kvcache/*"),
        ),
        "speculative decoding": ("srt/speculative/*", "kernels/ops/speculative/*"),
        "attention backends": ("srt/layers/attention/*", "srt/layers/radix_*"),
        "disaggregation": ("srt/disaggregation/*",),
    },
    package_in_checkout="python/sglang",
    stood_in_for=("attention backends", "disaggregation"),
    not_copied=(".pyc",),  # It looks for its headers as it is imported.
    generated=("_version.py", "*_pb2*"),
    kernels=("rust/sglang-radix-tree/*", "sgl-kernel/csrc/kvcacheio/*", "sgl-kernel/csrc/specul*"),
)
