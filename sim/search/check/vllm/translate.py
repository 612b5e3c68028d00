"""Turn a plan into a scenario, whose stand-in model has the plan's groups and no requests yet."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

from sim.caches.formats import FORMATS
from sim.caches.groups import Kind
from sim.config.backends import BACKENDS, LOADS_ON, Backend
from sim.config.devices import DEVICES
from sim.config.limits import MAX_BLOCKS
from sim.config.schema import OTHER_DRAFT_MODELS
from sim.config.transfer import OFFLOADING, SIMPLE
from sim.engines.planning.plan import Features, Plan, PlannedGroup
from sim.engines.vllm.plan import STAND_IN_BACKENDS
from sim.engines.vllm.planning.plan import VllmPlan
from sim.engines.vllm.traits import Traits
from sim.search.check.stress import ON_A_GPU
from sim.search.runner import VLLM, with_connector
from sim.search.space import Document
from sim.status import Unchecked
from sim.trace.events import HOST, PREFILL

_BY_VLLM_NAME = {backend.vllm_name: backend for backend in BACKENDS.values()}
_HOST_CONNECTORS = {"OffloadingConnector": OFFLOADING, "SimpleCPUOffloadConnector": SIMPLE}
_SIZES_OF_THE_HOST = "cpu_bytes_to_use", "cpu_bytes_to_use_per_rank"


@dataclass
class Translation:
    document: Document
    features: Features
    engine: str = VLLM
    not_checked: list[str] = field(default_factory=list)
    """These lie in the GPU's kernels, or in what only those kernels are told."""
    unchecked: list[Unchecked] = field(default_factory=list)
    """The plan has these, and the scenario does not."""


def translate(plan: Plan) -> Translation:
    assert isinstance(plan, VllmPlan)
    assert plan.traits
    config = {**plan.config, "num_blocks": max(2, min(plan.num_blocks, MAX_BLOCKS))}
    worker = {"cuda_graphs": plan.features.cuda_graphs, "model_runner": plan.traits.model_runner}
    made = Translation({"config": config, "worker": worker}, plan.features)
    _keep_known_options(made, config)
    made.document["kernel"] = kernel = _kernel(plan, made)
    has_head = config.get("speculative", {}).get("method", "ngram") != "ngram"
    host = _host_of_the_drafter(plan) if has_head else None
    config["groups"] = [
        _group(group, plan, kernel, layers=1 + (has_head and group is not host))
        | ({"drafter": True} if group is host and group.draft_layers == group.layers else {})
        for group in plan.groups
    ]
    if plan.features.max_loras > 1:
        config["max_loras"] = min(plan.features.max_loras, 2)
    _connect(made, dict(plan.features.kv_transfer_config))
    return made


def backend_name(vllm_name: str) -> str:
    known = _BY_VLLM_NAME.get(vllm_name)
    return known.name if known else vllm_name.lower().replace("_", "-")


def differences(real: Traits, ours: Traits, plan: Plan) -> Iterator[Unchecked]:
    """Name what the deployment's engine has, and that of the stand-in model has not."""
    for name, value in real._asdict().items():
        if name == "managers":
            lacking = dict.fromkeys(one for one in value if one not in ours.managers)
            yield from (Unchecked(f"vLLM's {one}", ON_A_GPU) for one in lacking)
        elif value != getattr(ours, name) and (name != "zeroes_new_blocks" or _is_mixed(plan)):
            yield Unchecked(f"vLLM with {name.replace('_', ' ')} = {value}", ON_A_GPU)


def _is_mixed(plan: Plan) -> bool:
    return len({group.dtype for group in plan.groups}) > 1


def _overlays_an_indexer(plan: Plan) -> bool:
    """Another group's page may take an indexer's bytes, and the stand-in model has no indexer."""
    pairs = permutations(plan.groups, 2)
    return any(one.indexer_dtype not in (None, other.dtype) for one, other in pairs)


def _keep_known_options(made: Translation, config: dict[str, Any]) -> None:
    drafting = config.get("speculative")
    if drafting and drafting["method"] not in ("ngram", "eagle", *OTHER_DRAFT_MODELS):
        made.unchecked.append(Unchecked(f"the cache of the drafter {drafting['method']}", ON_A_GPU))
        config["speculative"] = drafting | {"method": "eagle"}
    given = config.pop("engine_args", {})
    for name, value in given.items():
        if isinstance(value, int | float) or (isinstance(value, str) and value.isidentifier()):
            config.setdefault("engine_args", {})[name] = value
        else:
            made.unchecked.append(Unchecked(f"--{name.replace('_', '-')}", ON_A_GPU))


def _host_of_the_drafter(plan: Plan) -> PlannedGroup | None:
    """The stand-in drafter has one layer, which joins the group that the real one's are in."""
    attention = [group for group in plan.groups if _is_attention(group)]
    return max(attention, key=lambda one: (one.kind == Kind.FULL, one.draft_layers), default=None)


def _is_attention(group: PlannedGroup) -> bool:
    return group.kind not in (Kind.MAMBA, Kind.RING)


def _group(group: PlannedGroup, plan: Plan, kernel: Document, layers: int) -> Document:
    keys: Document = {
        "kind": group.kind.value,
        "layers": layers,
        "dtype": group.dtype if group.dtype in FORMATS else "fp8",
        **{
            name: getattr(group, name)
            for name in ("block_size", "window", "chunk", "compress_ratio")
        },
    }
    if group.kind == Kind.MAMBA:
        is_aligned = (
            group.block_size < plan.config["max_model_len"] or plan.config["prefix_caching"]
        )
        keys["block_size"] *= is_aligned
        keys["checkpoint_alignment"] = group.checkpoint_alignment if is_aligned else None
    elif group.kind != Kind.RING:
        keys["kernel_block_size"] = group.kernel_block_size
        keys["mla"] = kernel.get("backend") == "triton-mla"
        keys["shared_layers"] = int(group.shares_layers and not group.chunk)
    return {name: value for name, value in keys.items() if value}


def _kernel(plan: VllmPlan, made: Translation) -> Document:
    """A backend's own builder runs only where it takes the paths that it takes on an A100."""
    attention = [group for group in plan.groups if _is_attention(group)]
    names = dict.fromkeys(backend_name(group.backend or "") for group in attention)
    kernel: Document = {"loads": _loads(plan, attention, made)}
    has_other_paths = "flashinfer" in names and DEVICES[plan.device].capability[0] >= 9
    has_other_paths |= "decode_context_parallel_size" in plan.config and "flash-attn" not in names
    if len(names) == 1 and (only := next(iter(names))) in STAND_IN_BACKENDS and not has_other_paths:
        kernel["backend"] = only
        kernel["block_sizes"] = sorted({group.kernel_block_size for group in attention})
    states = [group for group in plan.groups if group.kind == Kind.MAMBA]
    if states:
        kernel["mamba_backend"] = states[0].builder or "mamba2"
    run = {kernel.get("backend"), *({"gdn-attn", "mamba2-attn"} if states else ())}
    if others := [name for name in map(backend_name, plan.backends) if name not in run]:
        made.not_checked.append(f"the metadata builders of {', '.join(others)}: others stood in")
    return kernel


def _loads(plan: VllmPlan, attention: list[PlannedGroup], made: Translation) -> str:
    """Say whether a kernel loads slots that nobody wrote. Where that matters, it must be known."""
    known = {group.backend: _known_loads(group, plan.device) for group in attention}
    is_overlaid = _overlays_an_indexer(plan)
    is_zeroed = plan.traits and plan.traits.zeroes_new_blocks
    is_at_risk = (_is_mixed(plan) or is_overlaid) and not is_zeroed
    has_other_formats = is_overlaid or any(group.dtype not in FORMATS for group in plan.groups)
    if is_at_risk and (None in known.values() or has_other_formats):
        what = "stale pages: groups differ in format, new blocks are not zeroed, and kvsan does "
        what += "not know whether these kernels load unwritten slots"
        made.unchecked.append(Unchecked(what, "use one format, or a release that zeroes them"))
    if is_at_risk:
        return "page" if "page" in known.values() and not has_other_formats else "exact"
    return "exact" if {*known.values()} == {"exact"} else "page"


def _known_loads(group: PlannedGroup, device: str) -> str | None:
    backend = _BY_VLLM_NAME.get(group.backend or "", Backend("", ()))
    loads, source = LOADS_ON.get((backend.name, device), (backend.loads, backend.loads_source))
    return loads if source else None


def _connect(made: Translation, given: dict[str, Any]) -> None:
    """A connector's options are passed on only if they can name no file and no server."""
    if not (name := given.get("kv_connector")):
        return
    extra = dict(given["kv_connector_extra_config"])
    extra = {key: value for key, value in extra.items() if key not in _SIZES_OF_THE_HOST}
    if name == "NixlConnector":
        policy = given["kv_load_failure_policy"]
        made.document["transfer"] = {"source": PREFILL, "kv_load_failure_policy": policy}
        made.not_checked.append("a node on the other side with other flags than this one")
        if extra.keys() - {"backends", "num_threads"}:
            made.unchecked.append(Unchecked(f"{name}'s options {', '.join(extra)}", ON_A_GPU))
    elif name in _HOST_CONNECTORS and not extra and made.document["config"]["prefix_caching"]:
        made.document["transfer"] = {"source": HOST, "connector": _HOST_CONNECTORS[name]}
    elif name in _HOST_CONNECTORS and all(isinstance(one, int | float) for one in extra.values()):
        option = {"kv_connector": name, "kv_role": "kv_both", "kv_connector_extra_config": extra}
        made.engine = with_connector(VLLM, option)
    else:
        advice = "try it with `kvsan fuzz --engine vllm --kv-transfer-config`"
        made.unchecked.append(Unchecked(f"the connector {name} with these options", advice))
