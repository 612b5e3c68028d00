"""Put shells in the place of those of SGLang's libraries that need a GPU, or are not here."""

from importlib.machinery import PathFinder

from sim.engines.planning.meta import shells

NO_MODELS = "kvsan_no_models"
"""SGLang is told to take its models from this package, or else it imports all that it has."""
_FOR_A_GPU = {
    *("cuda", "cutlass", "deep_ep", "deep_gemm", "flash_attn", "flash_mla", "flashinfer"),
    *("humming", "pynvml", "quack", "sgl_kernel", "sgl_fa3", "tilelang", "tokenspeed_mla"),
    *("torchvision", "torch_memory_saver", "torchaudio", "torchcodec", "tvm_ffi", NO_MODELS),
}
_UNLESS_INSTALLED = {
    *("compressed_tensors", "gguf", "IPython", "llguidance", "numba", "openai_harmony", "scipy"),
    *("loguru", "soundfile", "timm", "xgrammar"),
}
_OF_TORCHVISION = "sglang.srt.configs.utils", "sglang.srt.multimodal.exact_gpu_image_preprocess"
_DISTRIBUTIONS = {"flashinfer_python", "sglang_kernel", "sgl_deep_gemm"}


def install() -> None:
    lacking = {name for name in _UNLESS_INSTALLED if not PathFinder.find_spec(name)}
    shells.install(_FOR_A_GPU | lacking | _DISTRIBUTIONS, lambda name, _: name in _OF_TORCHVISION)
