"""Run the installed vLLM's own start-up planning on a CPU.

It parses the flags, builds the model's real layers on the meta device, and lets vLLM choose
backends, align block sizes, group the layers and size the pool. Only the GPU is faked, so this
must run in a process of its own: one JSON case a line on standard input, one answer a line out.
"""

import gc
import json
import os
import sys
import traceback
from contextlib import redirect_stdout
from copy import deepcopy
from functools import _lru_cache_wrapper
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest.mock import MagicMock

from sim.config.devices import DEVICES

CAPABILITY = {"a100": (8, 0), "h100": (9, 0), "h200": (9, 0), "b200": (10, 0)}
COMPILED = (
    "vllm._C_stable_libtorch",
    "vllm._flashmla_C",
    "vllm._flashmla_extension_C",
    "vllm.vllm_flash_attn._vllm_fa2_C",
    "vllm.vllm_flash_attn._vllm_fa3_C",
)
ABSENT = (
    "flashinfer",
    "flashinfer_cubin",
    "torchvision",
    "deep_gemm",
    "cutlass",
    "cuda",
    "mistral_common",
)
# A model that leaves a GPU with no KV head divides by zero.
REFUSALS = (ValueError, AssertionError, NotImplementedError, SystemExit, ZeroDivisionError)
machine = SimpleNamespace(gpu="h100", ranks=1)


class Absent:
    """Imports anything under the packages that only a GPU machine has."""

    def find_spec(self, name, path=None, target=None):
        if name in COMPILED or name.partition(".")[0] in ABSENT:
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(__spec__=spec, __path__=[], __name__=spec.name, __version__="99.0")

    def exec_module(self, module):
        pass


def off_the_gpu(make):
    def made(*sizes, **options):
        if options.pop("pin_memory", False) or str(options.get("device")).startswith("cuda"):
            options["device"] = "meta"
        return make(*sizes, **options)

    return made


def fake_the_gpu():
    os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1", VLLM_HOST_IP="127.0.0.1")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "CRITICAL")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # or vLLM takes Triton for missing
    import torch
    import torch._dynamo
    import transformers  # noqa: F401  (it must see that torchvision is missing)
    import tvm_ffi  # noqa: F401  (and this, that cuda is)

    sys.meta_path.insert(0, Absent())
    # torch lists once what a default device applies to, and must not list the wrappers.
    import_module("torch.utils._device")._device_constructors()
    for name in ("empty", "zeros", "ones", "full", "tensor", "arange"):
        setattr(torch, name, off_the_gpu(getattr(torch, name)))
    torch.ops._C = MagicMock()
    torch.library.register_fake = lambda *operator, **options: lambda function: function
    import vllm.platforms
    from vllm.platforms.cuda import NonNvmlCudaPlatform
    from vllm.platforms.interface import DeviceCapability

    class Platform(NonNvmlCudaPlatform):
        device_type = "cuda"
        get_device_capability = classmethod(
            lambda cls, device_id=0: DeviceCapability(*CAPABILITY[machine.gpu])
        )
        get_device_name = classmethod(lambda cls, device_id=0: machine.gpu)
        get_device_total_memory = classmethod(
            lambda cls, device_id=0: DEVICES[machine.gpu].memory_bytes
        )
        current_device = classmethod(lambda cls: "meta")
        get_cuda_runtime_major = classmethod(lambda cls: 13)
        device_count = classmethod(lambda cls: 8)
        num_compute_units = classmethod(lambda cls, device_id=0: 132)

    vllm.platforms.current_platform = Platform()
    for name in ("Stream", "Event", "current_stream"):
        setattr(torch.cuda, name, MagicMock)
    torch.cuda.get_device_capability = lambda device=None: CAPABILITY[machine.gpu]
    torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0

    # vLLM inspects a model class in a fresh process, which would not have the fake.
    import_module("vllm.model_executor.models.registry")._run_in_subprocess = lambda call: call()
    import_module("vllm.utils.import_utils").has_deep_gemm = lambda: True
    workspace = MagicMock(get_simultaneous=lambda *shapes: [MagicMock() for _ in shapes])
    import_module("vllm.v1.worker.workspace")._manager = workspace
    flashinfer = import_module("vllm.utils.flashinfer")
    flashinfer.has_nvidia_artifactory = flashinfer.has_flashinfer = lambda: True
    kernels = import_module("vllm.v1.attention.backends.flashinfer")
    kernels._get_multi_ctas_kv_counter_buffer = MagicMock()


def age_transformers():
    """Releases before 0.33 expect the transformers of their time."""
    from transformers import Gemma4TextConfig
    from transformers.models.pixtral import modeling_pixtral

    finish = Gemma4TextConfig.__post_init__

    def with_global_heads(config, **fields):
        finish(config, **fields | {"per_layer_config": None})
        config.global_head_dim = fields.get("global_head_dim", 512)
        config.num_global_key_value_heads = fields.get("num_global_key_value_heads")

    Gemma4TextConfig.__post_init__ = with_global_heads
    modeling_pixtral.PixtralRotaryEmbedding = modeling_pixtral.position_ids_in_meshgrid = (
        MagicMock()
    )


def join_ranks(size):
    from vllm.distributed import parallel_state

    def group(ranks):
        return MagicMock(
            world_size=ranks, rank=0, rank_in_group=0, is_first_rank=True, is_last_rank=True,
            device_group=MagicMock(rank=lambda: 0, size=lambda: ranks),
        )  # fmt: skip

    for name in ("_WORLD", "_TP", "_EP", "_ETP"):
        setattr(parallel_state, name, group(size))
    for name in ("_PP", "_DP", "_DCP", "_PCP"):
        setattr(parallel_state, name, group(1))


def use_gpu(gpu):
    if gpu != machine.gpu:
        machine.gpu = gpu
        for cached in gc.get_objects():
            if type(cached) is _lru_cache_wrapper and str(cached.__module__).startswith("vllm."):
                cached.cache_clear()
    import_module("vllm.v1.attention.selector")._cached_get_attn_backend.cache_clear()


def configure(case):
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    if not hasattr(machine, "parser"):
        machine.parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
    argv = ["--model", case["model"], "--skip-tokenizer-init", "--enforce-eager", *case["flags"]]
    # vLLM writes into the parser's default dictionaries, which the next case would inherit.
    arguments = AsyncEngineArgs.from_cli_args(deepcopy(machine.parser.parse_args(argv)))
    return arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)


def build_layers(config):
    import torch
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    # A release that lacks the architecture tries a similar one, and crashes in it.
    (name,) = config.model_config.architectures
    assert name in config.model_config.registry.get_supported_archs(), f"no {name}"
    join_ranks(config.parallel_config.tensor_parallel_size)
    # The weights' kernels need a GPU, and do not shape the cache.
    config.quant_config = config.model_config.quantization = None
    config.device_config.device = torch.device("meta")
    with set_default_torch_dtype(config.model_config.dtype), torch.device("meta"):
        model = initialize_model(config)
        drafter = config.speculative_config
        if drafter and drafter.method in ("mtp", "eagle", "eagle3"):
            initialize_model(config, model_config=drafter.draft_model_config)
    return sum(weight.numel() for weight in model.parameters())


def check_indexer(config, backends):
    """vLLM does this when it builds the indexer's metadata, which needs a GPU."""
    indexer = import_module("vllm.v1.attention.backends.mla.indexer")
    if indexer.DeepseekV32IndexerBackend in backends and hasattr(indexer, "dsa_indexer_uses_fp4"):
        indexer.dsa_indexer_uses_fp4(config)


def size_pool(config, specs, backends, memory):
    managers = import_module("vllm.v1.core.single_type_kv_cache_manager")
    if hasattr(managers, "register_all_kvcache_specs"):
        managers.register_all_kvcache_specs(config)
    utilities = import_module("vllm.v1.core.kv_cache_utils")
    if hasattr(utilities, "get_kv_cache_groups"):
        return utilities.get_kv_cache_configs(config, [specs], [memory])[0]
    from vllm.v1.attention.backends import utils
    from vllm.v1.core import kv_cache_planning as planning

    layouts = [layout.name for layout in utils.get_supported_kv_cache_layouts(backends)]
    utils.resolve_kv_cache_layout(config, [layouts], specs.values())
    groups = planning.get_global_kv_cache_groups(config, [specs])
    return planning.get_kv_cache_configs(config, [specs], [memory], groups)[0]


def stored_as(spec):
    return str(getattr(spec, "dtype", None) or spec.dtypes[-1]).removeprefix("torch.")


def describe(group, layers, pool):
    from vllm.v1.worker.utils import prepare_kernel_block_sizes

    whole = getattr(group, "kv_cache_spec", group)  # in 0.35.0 the group itself holds the specs
    specs = getattr(whole, "kv_cache_specs", None) or dict.fromkeys(group.layer_names, whole)
    own = [name for name in specs if "indexer" not in name] or list(specs)
    named = getattr(group, "manager_cls", type(specs[own[0]])).__name__
    kinds = {"Sliding": "sliding", "Chunked": "chunked_local", "Mamba": "mamba", "Circ": "ring"}
    kind = next((kinds[start] for start in kinds if named.startswith(start)), "full")
    users = [
        SimpleNamespace(
            backend=layers[name].get_attn_backend(), kv_cache_spec=spec, layer_names=[name]
        )
        for name, spec in specs.items()
    ]
    alone = SimpleNamespace(kv_cache_groups=[group], kv_cache_tensors=pool.kv_cache_tensors)
    return {
        "kind": kind,
        "layers": len(own),
        "block_size": whole.block_size,
        "kernel_block_size": prepare_kernel_block_sizes(alone, [users])[0],
        "page_bytes": sum(spec.page_size_bytes for spec in specs.values()),
        "backend": sorted({layers[name].get_attn_backend().get_name() for name in own}),
        "dtypes": sorted({stored_as(specs[name]) for name in own}),
    }


def plan(case):
    from vllm.config import set_current_vllm_config
    from vllm.platforms import current_platform
    from vllm.v1.core import kv_cache_utils as utilities
    from vllm.v1.worker.gpu import attn_utils

    get_specs = (
        getattr(attn_utils, "get_kv_cache_spec", None) or attn_utils.get_kv_cache_layer_configs
    )
    use_gpu(case["gpu"])
    config = configure(case)
    with set_current_vllm_config(config):
        weights = build_layers(config)
        current_platform.update_block_size_for_backend(config)
        layers = config.compilation_config.static_forward_context
        specs = get_specs(config)
        backends = list(dict.fromkeys(layers[name].get_attn_backend() for name in specs))
        check_indexer(config, backends)
        pool = size_pool(config, specs, backends, config.cache_config.kv_cache_memory_bytes)
        groups = [describe(group, layers, pool) for group in pool.kv_cache_groups]
        scheduled = utilities.generate_scheduler_kv_cache_config([pool])
        tokens, _ = utilities.get_kv_cache_capacity(config, scheduled)
        paged = [group for group in groups if group["kind"] != "ring"]
        config.cache_config.block_size = min(group["block_size"] for group in paged)
        config.validate_block_size()
    scheduler = config.scheduler_config
    return {
        "groups": groups,
        "num_blocks": pool.num_blocks,
        "token_capacity": tokens,
        "parameters": weights,
        "config": {
            "max_model_len": config.model_config.max_model_len,
            "max_num_batched_tokens": scheduler.max_num_batched_tokens,
            "max_num_seqs": scheduler.max_num_seqs,
            "prefix_caching": config.cache_config.enable_prefix_caching,
            "chunked_prefill": scheduler.enable_chunked_prefill,
            "async_scheduling": scheduler.async_scheduling,
        },
    }


def is_refusal(error):
    """vLLM reports a model or a backend that it could not import as a ValueError of its own."""
    told = "".join(traceback.format_exception(error))
    lacking = ("ImportError", "ModuleNotFoundError", "failed to be inspected")
    return isinstance(error, REFUSALS) and not any(sign in told for sign in lacking)


def main():
    with redirect_stdout(sys.stderr):
        fake_the_gpu()
        if import_module("vllm").__version__ < "0.33":
            age_transformers()
    for line in sys.stdin:
        try:
            with redirect_stdout(sys.stderr):
                answer = plan(json.loads(line))
        except (Exception, SystemExit) as error:
            refusal = is_refusal(error)
            place = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__}: {error} ({place.filename}:{place.lineno})"
            answer = {"error": cause, "refusal": refusal}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
