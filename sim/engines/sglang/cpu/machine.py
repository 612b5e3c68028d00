"""Make this process a machine on which SGLang's scheduler starts, with no GPU and no sockets.

SGLang takes its branches for a CPU, but for the Triton kernels that allocate pages and write the
request-to-token table. Those are the ones that a GPU runs, translated to C.
"""

import gc
import logging
import os
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import gettempdir
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from msgspec import Struct, structs

from sim.engines.device.patching import override, returning
from sim.engines.device.sources import Sources
from sim.engines.device.triton_c import bind, note_addresses
from sim.engines.sglang.cpu import draft_kernels, streams, stubs
from sim.engines.sglang.launch import override_if_there, srt
from sim.engines.sglang.project import LOG, releases

SOURCE = "kvsan_source"
"""Under this key, the reason for an abort has the line of SGLang that gave it."""
_ENVIRONMENT = {
    "SGLANG_HOST_IP": "127.0.0.1",
    "HF_HUB_OFFLINE": "1",
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_USE_PICKLE_IPC": "1",
    "SGLANG_EXTERNAL_MODEL_PACKAGE": stubs.NO_MODELS,
    "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN": "1",
    "SGLANG_ENABLE_WAR_BARRIER": "1",  # It is always on with CUDA.
    "SGLANG_OPT_FREEZE_ENV_READS": "0",  # One process starts many engines.
}


def import_sglang() -> str:
    """Import SGLang with its stand-ins in place, and return its version."""
    os.environ.update(_ENVIRONMENT, SGLANG_CACHE_DIR=gettempdir())
    if not os.environ.get(LOG):  # kvsan tells of every error itself.
        warnings.simplefilter("ignore")
        logging.disable()
    # transformers keeps this answer, which the stub would turn into a yes.
    import_module("transformers.utils.import_utils").is_torchvision_available()
    stubs.install()
    draft_kernels.install()
    streams.install()
    _stand_in_for_torch()
    # At each start, SGLang collects garbage to measure a GPU's memory, and lists its options.
    override(gc, collect=returning(0))
    override(structs, fields=_once_for_each_type(structs.fields))
    sglang = import_module("sglang")
    if not sglang.__version__.startswith("0.0.0"):  # That is a checkout without tags.
        releases.require_supported(sglang.__version__)
    Sources.roots = [os.path.join(os.path.dirname(sglang.__file__ or ""), "")]
    Sources.copiers = ("/cuda_graph_buffer_registry.py",)
    _stand_in_for_the_server()
    _note_where_it_aborts()
    return str(sglang.__version__)


def has_rust_core() -> bool:
    """A checkout has no binary of the radix tree's Rust core, and kvsan builds none."""
    binaries = Path(Sources.roots[0]).glob("srt/mem_cache/rust_tree_core/*.so")
    return any(binary.stat().st_size for binary in binaries)


def _once_for_each_type(describe: Callable[[Any], Any]) -> Callable[[Any], Any]:
    known = cache(describe)
    return lambda one: known(type(one) if isinstance(one, Struct) else one)


def _stand_in_for_torch() -> None:
    torch.set_num_threads(1)
    store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=store)
    override(
        torch.distributed,
        monitored_barrier=returning(None),
        new_group=returning(torch.distributed.new_group([0], backend="fake")),
        destroy_process_group=returning(None),
    )
    override(torch.Tensor, pin_memory=lambda tensor: tensor, record_stream=returning(None))
    for name in ("tensor", "empty", "zeros", "ones", "full", "arange"):
        setattr(torch, name, _on_the_cpu(getattr(torch, name)))
    override(triton.JITFunction, run=_run_kernel)
    note_addresses()


def _on_the_cpu(make: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Some releases name CUDA outright for the states of drafts."""

    def made(*arguments: Any, pin_memory: bool = False, **options: Any) -> torch.Tensor:
        if options.get("device") == "cuda":
            del options["device"]
        return make(*arguments, **options)

    return made


def _run_kernel(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> None:
    if not warmup:
        (launch := bind(kernel, arguments, options, grid)).run()
        if Sources.is_on:
            Sources.note(launch.stores)


def _stand_in_for_the_server() -> None:
    platform = srt("platforms").current_platform
    if hasattr(platform, "capabilities"):
        type(platform).capabilities = structs.replace(platform.capabilities, supports_triton=True)
    # The model calls no backend. SGLang's checks go by its name, and most accept this one.
    backends = srt("layers.attention.attention_registry").ATTENTION_BACKENDS
    backends["triton"] = backends["torch_native"]
    for module in ("model_runner", "model_runner_components.attention_backend_setup"):
        override_if_there(f"model_executor.{module}", attn_backend_wrapper=lambda _, full: full)
    _allow_mamba_checkpoints()
    override_if_there(
        "arg_groups.speculative_hook", _disable_overlap_schedule_for_cpu=returning(None)
    )
    override_if_there("mem_cache.pool_host.common", _cuda_host_register=returning(None))


def _note_where_it_aborts() -> None:
    abort = srt("managers.scheduler").FINISH_ABORT
    init, to_json = abort.__init__, abort.to_json

    def noting(own: Any, *arguments: Any, **options: Any) -> None:
        init(own, *arguments, **options)
        own.source = Sources.caller()

    override(abort, __init__=noting, to_json=lambda own: to_json(own) | {SOURCE: own.source})


def _allow_mamba_checkpoints() -> None:
    """SGLang refuses its extra buffer on a CPU. Each release asks about that in its own way."""
    if hasattr(arguments := srt("server_args").ServerArgs, "_validate_mamba_extra_buffer"):
        validate = arguments._validate_mamba_extra_buffer
        arguments._validate_mamba_extra_buffer = _seeing(validate, is_cuda=returning(True))
    elif hasattr(
        hook := srt("arg_groups.mamba_hook"), "_platform_supports_mamba_cache_extra_buffer"
    ):
        hook._platform_supports_mamba_cache_extra_buffer = returning(True)
    else:
        cuda, validate = returning(SimpleNamespace(is_cuda=True)), hook.validate_mamba_extra_buffer
        hook.validate_mamba_extra_buffer = _seeing(validate, get_platform=cuda)


def _seeing(function: Any, **names: Any) -> Any:
    """Return a function that sees these in the place of its module's own names."""

    def changed(*arguments: Any, **options: Any) -> Any:
        with patch.dict(function.__globals__, names):
            return function(*arguments, **options)

    return changed
