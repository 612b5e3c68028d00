"""A Startup holds what every step of planning needs to know, and what the steps report."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sim.config.devices import DEVICES, Device
from sim.engines.vllm.planning.flags import OVERRIDES, Flags
from sim.engines.vllm.planning.model import Model
from sim.engines.vllm.planning.versions import AMENDED, DEFAULT_VERSION, VERSIONS, require_release
from sim.errors import CannotCheck, InputError, Refusal, excerpt, suggest
from sim.status import Unchecked

_DTYPES = {
    "half": "fp16",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float": "fp32",
    "float32": "fp32",
}
_DCP = "--decode-context-parallel-size"


@dataclass(frozen=True)
class Startup:
    model: Model
    flags: Flags
    device: Device
    version: str
    amended: bool = False
    """The changes of 0.35.0 apply."""
    refusals: list[str] = field(default_factory=list)
    """Planning goes on after these, so that the layout can be shown with them."""
    notes: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    """These lie outside kvsan's job, and leave a verdict clean."""
    unchecked: list[Unchecked] = field(default_factory=list)
    kernel_faults: list[str] = field(default_factory=list)

    @property
    def latest(self) -> bool:
        """0.26.0 and 0.27.0 plan almost alike, and differ from 0.33.0 in the same ways."""
        return self.version == DEFAULT_VERSION

    @property
    def release(self) -> str:
        return AMENDED if self.amended else self.version

    @property
    def dtype(self) -> str:
        return self.dtype_from("--dtype") or self.model.dtype

    @property
    def tensor_ranks(self) -> int:
        return int(self.flags.get("--tensor-parallel-size", 1))

    @property
    def stages(self) -> int:
        return int(self.flags.get("--pipeline-parallel-size", 1))

    @property
    def kv_option(self) -> str:
        """Return `--kv-cache-dtype`, or what the checkpoint makes of auto."""
        option = str(self.flags.get("--kv-cache-dtype", "auto"))
        option = self.model.quantisation.kv_option if option == "auto" else option
        on_blackwell = self.latest and self.device.family == "blackwell"
        if option == "auto" and on_blackwell and self.model.traits.fp8_on_blackwell:
            return "fp8_e4m3"
        return option

    @property
    def bidirectional_images(self) -> bool:
        text_only = self.latest and self.flags.get("--language-model-only")
        return self.model.bidirectional_images and not text_only

    def dtype_from(self, flag: str) -> str | None:
        return _DTYPES.get(self.flags.get(flag))

    def format_of(self, option: str) -> str:
        if option in ("fp8", "fp8_e4m3", "fp8_ds_mla"):
            return self.device.fp8
        return self.dtype if option == "auto" else _DTYPES.get(option, option)

    def share(self, count: int, what: str, replicated: bool = False) -> int:
        """Return one GPU's share of some heads."""
        ranks = self.tensor_ranks
        if count % ranks and not (replicated and ranks % count == 0):
            raise Refusal(f"--tensor-parallel-size {ranks} does not divide the {count} {what}")
        return max(count // ranks, 1)


def start(model: Model, flags: Flags, gpu: str, vllm_version: str) -> Startup:
    """It raises `CannotCheck` if the release or a flag leaves the layout unknown."""
    if gpu.lower() not in DEVICES:
        raise InputError(f"gpu: {excerpt(gpu)} is not known; {suggest(gpu, DEVICES)}")
    release = require_release(vllm_version)
    version, flags = DEFAULT_VERSION if release == AMENDED else release, flags.under(release)
    if flags.get(OVERRIDES):
        model = model.overridden(flags.get(OVERRIDES))
    refusals = [*filter(None, [flags.refusal]), *_parallel_refusals(model, flags)]
    for gap in (gap for gap in flags.gaps if gap.reshapes):
        raise Refusal(refusals[0]) if refusals else CannotCheck(gap.entry.what, gap.entry.advice)
    if VERSIONS.index(version) < VERSIONS.index(model.traits.since):
        raise Refusal(f"vLLM {version} has no {model.architecture}; {model.traits.since} has it")
    startup = Startup(model, flags, DEVICES[gpu.lower()], version, release == AMENDED, refusals)
    startup.share(model.heads, "attention heads")
    if startup.stages > model.depth:
        raise Refusal(f"{startup.stages} pipeline stages are more than the {model.depth} layers")
    startup.notes.extend(flags.notes)
    startup.unchecked.extend(gap.entry for gap in flags.gaps)
    startup.not_checked.extend(model.files.not_checked)
    if startup.device.family == "rocm":
        startup.not_checked.append("ROCm's backends are chosen as with VLLM_ROCM_USE_AITER unset")
    if startup.device.family == "ascend":
        startup.not_checked.append(
            "vllm-ascend's changes to vLLM's planning, apart from its block size of 128"
        )
    _check_dtype(startup)
    return startup


def _check_dtype(startup: Startup) -> None:
    model = startup.model
    if startup.dtype == "fp16" and not model.traits.float16:
        startup.refusals.append(f"vLLM does not run {model.architecture} in float16")
    if not model.quantisation.runs_in(startup.dtype):
        startup.refusals.append(
            f"{model.quantisation.method} weights do not run in {startup.dtype}; "
            "give --dtype bfloat16"
        )
    if startup.latest and startup.dtype_from("--kv-cache-dtype") not in (None, startup.dtype):
        startup.refusals.append(
            f"--kv-cache-dtype {startup.kv_option} differs from the model's {startup.dtype}; "
            "give auto"
        )
    if startup.kv_option == "int8" and startup.device.family != "ascend":
        raise Refusal("--kv-cache-dtype int8 is Ascend's alone")


def _parallel_refusals(model: Model, flags: Flags) -> Iterator[str]:
    if flags.get("--enable-expert-parallel") and not model.weights.experts:
        yield f"--enable-expert-parallel needs experts, and {model.architecture} has none"
    ranks, shards = flags.get("--tensor-parallel-size", 1), flags.get(_DCP, 1)
    if shards == 1 or flags.given.get("--prefill-context-parallel-size", 1) != 1:
        return
    counts = {layer.kv_heads for layer in model.attention}
    if ranks % shards:
        yield f"{_DCP} {shards} does not divide --tensor-parallel-size {ranks}"
    elif not model.attention[0].mla and all(
        shards > ranks // kv_heads or model.heads // kv_heads % shards for kv_heads in counts
    ):
        yield (
            f"{_DCP} {shards} needs that many GPUs for each of the model's {min(counts)} KV heads, "
            f"among which its query heads divide evenly; --tensor-parallel-size is {ranks}"
        )
