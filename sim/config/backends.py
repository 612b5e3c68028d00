"""This table says where each attention backend runs, which sizes it serves, and what it loads."""

from dataclasses import dataclass, replace
from itertools import product

from sim.config.devices import DEVICES, devices_of
from sim.errors import Refusal

HOPPER, BLACKWELL = devices_of("cuda", 9), devices_of("cuda", 10)
CUDA, ROCM, ASCEND = map(devices_of, ("cuda", "rocm", "ascend"))

_MASKED = "vLLM's Triton source masks the load"
_LISTED = "vLLM hands its kernel a list of the slots to load"


@dataclass(frozen=True)
class Backend:
    name: str
    block_sizes: tuple[int, ...]
    any_multiple: bool = False
    """The kernel also takes any multiple of its sizes as one block."""
    vllm_name: str = ""
    devices: tuple[str, ...] = tuple(DEVICES)
    loads: str = "page"
    """This is "exact" (the kernel masks at the load) or "page" (it loads unwritten slots too)."""
    loads_source: str | None = None
    """This says how `loads` is known. With None it is an assumption, on the safe side."""
    mla: bool = False
    sparse: bool = False
    """It attends only to the tokens that an indexer picks."""
    withdrawn: tuple[str, ...] = ()
    """These say why `backend_on` took sizes away."""

    @property
    def smallest(self) -> int:
        return min(self.block_sizes)

    @property
    def loads_known(self) -> bool:
        return self.loads_source is not None

    def kernel_block_size(self, block_size: int) -> int | None:
        """Return the largest kernel block that divides a manager block, if there is one."""
        fits = [size for size in self.block_sizes if block_size % size == 0]
        return block_size if fits and self.any_multiple else max(fits, default=None)


@dataclass(frozen=True)
class KnownBad:
    """A backend computes wrong results at these kernel block sizes."""

    backend: str
    devices: tuple[str, ...]
    block_sizes: tuple[int, ...]
    head_size: int | None
    """None stands for every head size."""
    reason: str
    vllm_versions: tuple[str, ...]
    """These releases are known to ship the faulty kernel."""
    fix: str
    """It says which release of the kernel fixes the fault."""


# The sizes are those of vLLM 0.33.0 and of vllm-ascend.
_DENSE = (
    Backend("flash-attn", (16,), True, "FLASH_ATTN", CUDA),
    Backend("flashinfer", (16, 32, 64), False, "FLASHINFER", CUDA),
    Backend("triton", (16,), True, "TRITON_ATTN", CUDA + ROCM, "exact", _MASKED),
    Backend("flex-attention", (16,), True, "FLEX_ATTENTION", CUDA + ROCM),
    Backend("triton-flash-attn", (16,), True, "TRITON_FLASH_ATTN", HOPPER),
    Backend("triton-flashinfer", (64,), False, "TRITON_FLASHINFER", BLACKWELL),
    Backend("qsa-triton", (16,), True, "QWEN4_EXP_QSA_TRITON", CUDA + ROCM, "exact", _MASKED),
    Backend("rocm-attn", (16,), True, "ROCM_ATTN", ROCM),
    Backend("rocm-aiter-fa", (16, 32), False, "ROCM_AITER_FA", ROCM),
    Backend("rocm-aiter-unified-attn", (16,), True, "ROCM_AITER_UNIFIED_ATTN", ROCM),
    Backend("ascend", (128,), False, "ASCEND", ASCEND),
)
_MLA = (
    Backend("flash-attn-mla", (16,), True, "FLASH_ATTN_MLA", HOPPER),
    Backend("flashmla", (64,), False, "FLASHMLA", HOPPER),
    Backend("flashinfer-mla", (32, 64), False, "FLASHINFER_MLA", BLACKWELL),
    Backend("tokenspeed-mla", (32, 64), False, "TOKENSPEED_MLA", BLACKWELL),
    Backend("cutlass-mla", (128,), False, "CUTLASS_MLA", BLACKWELL),
    Backend("triton-mla", (16,), True, "TRITON_MLA", CUDA + ROCM, "exact", _MASKED),
    Backend("rocm-aiter-mla", (1,), True, "ROCM_AITER_MLA", ROCM),
    Backend("rocm-aiter-triton-mla", (1,), True, "ROCM_AITER_TRITON_MLA", ROCM),
    Backend("ascend-mla", (128,), False, "ASCEND_MLA", ASCEND),
)
_SPARSE = (
    Backend("flash-attn-mla-sparse", (64,), True, "FLASH_ATTN_MLA_SPARSE", HOPPER),
    Backend("flash-attn-mla-sparse-fa4", (64,), True, "FLASH_ATTN_MLA_SPARSE_FA4", BLACKWELL),
    Backend("flashmla-sparse", (64,), True, "FLASHMLA_SPARSE", HOPPER + BLACKWELL),
    Backend("flashinfer-mla-sparse", (32,), True, "FLASHINFER_MLA_SPARSE", BLACKWELL),
    Backend("flashinfer-mla-sparse-sm90", (64,), True, "FLASHINFER_MLA_SPARSE_SM90", HOPPER),
    Backend("flashmla-sparse-dsv4", (256,), False, "FLASHMLA_SPARSE_DSV4", CUDA, "exact", _LISTED),
    Backend("deepseek-sparse-swa", (64,), True, "DEEPSEEK_SPARSE_SWA", CUDA, "exact", _LISTED),
    Backend("compressor", (1,), True, "CompressorBackend", CUDA, "exact", _MASKED),
    Backend("rocm-aiter-mla-sparse", (16,), True, "ROCM_AITER_MLA_SPARSE", ROCM),
    Backend("ascend-sfa", (128,), False, "ASCEND_SFA", ASCEND),
)
BACKENDS = {each.name: each for each in _DENSE}
BACKENDS |= {each.name: replace(each, mla=True) for each in _MLA}
BACKENDS |= {each.name: replace(each, mla=True, sparse=True) for each in _SPARSE}

_TRTLLM = ("page", "its TRT-LLM kernels load whole pages (vLLM #43990, #47574)")

# Where one name stands for different kernels on different devices. FlashAttention 3 and 4 are
# reported to load past the last token (flash-attention #1974, #2374), but not at every page size,
# so "page" stays an assumption for them.
_FLASH_2 = ("exact", "FlashAttention 2 clears what it masks (its issue #2374)")
LOADS_ON = {
    **{("flash-attn", device): _FLASH_2 for device in {*CUDA} - {*HOPPER, *BLACKWELL}},
    **dict.fromkeys(product(("flashinfer", "triton-flashinfer"), BLACKWELL), _TRTLLM),
}

KNOWN_BAD = (
    KnownBad(
        "flashinfer",
        BLACKWELL,
        (16,),
        256,
        "FlashInfer 0.4.1 computes wrong results on Blackwell at page 16 with head size 256 "
        "(flashinfer #1993)",
        vllm_versions=(),
        fix="FlashInfer 0.6 fixes it, and vLLM 0.26.0 and later pin 0.6.14 or newer (vLLM #36987)",
    ),
    KnownBad(
        "flashinfer",
        BLACKWELL,
        (256, 512, 1024),
        None,
        "FlashInfer 0.6.16 is reported to compute wrong results on Blackwell at pages above 128 "
        "(flashinfer #4347)",
        vllm_versions=("0.26.0", "0.27.0", "0.27.1"),
        fix="flashinfer #3849 fixes it, after 0.6.16; vLLM 0.33.0 pins 0.7.2",
    ),
)


def known_bad(name: str, device: str | None, head_size: int | None) -> list[KnownBad]:
    return [
        bad
        for bad in KNOWN_BAD
        if bad.backend == name and device in bad.devices and bad.head_size in (None, head_size)
    ]


def backend_on(name: str, device: str | None, head_size: int | None) -> Backend:
    """Return the backend without the sizes that any release gets wrong on `device`."""
    backend = BACKENDS[name]
    if device is None:
        return backend
    if device not in backend.devices:
        raise Refusal(f"{name} does not run on {device}, only on {', '.join(backend.devices)}")
    loads, source = LOADS_ON.get((name, device), (backend.loads, backend.loads_source))
    backend = replace(backend, devices=(device,), loads=loads, loads_source=source)
    for bad in known_bad(name, device, head_size):
        sizes = tuple(size for size in backend.block_sizes if size not in bad.block_sizes)
        if sizes != backend.block_sizes:
            reasons = (*backend.withdrawn, bad.reason)
            backend = replace(backend, block_sizes=sizes, withdrawn=reasons)
    return backend
