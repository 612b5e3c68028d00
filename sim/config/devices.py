"""These are the accelerators that kvsan knows."""

from dataclasses import dataclass

MIB = 1 << 20
CUDA, ROCM, ASCEND = "cuda", "rocm", "ascend"


@dataclass(frozen=True)
class Device:
    name: str
    driver_name: str
    platform: str
    capability: tuple[int, int]
    """On ROCm, these are the first two digits of the gfx architecture."""
    memory_mib: int
    """torch reports this for the common model, which is less than the name promises."""
    processors: int
    shared_memory_bytes: int
    """A block of threads may ask for so much."""
    architecture: str = ""
    fp8: str = "fp8"
    """The option "fp8" means this format here."""
    eight_bit: str = "fp8"
    """The hardware itself favours this 8-bit format."""

    @property
    def memory_bytes(self) -> int:
        return self.memory_mib * MIB


_FNUZ = "fp8_e4m3fnuz"
_RTX_PRO = "NVIDIA RTX PRO 6000 Blackwell Server Edition"
_ROWS = (
    Device("a100", "NVIDIA A100-SXM4-80GB", CUDA, (8, 0), 81_154, 108, 166_912),
    Device("l40s", "NVIDIA L40S", CUDA, (8, 9), 45_467, 142, 101_376),
    Device("rtx4090", "NVIDIA GeForce RTX 4090", CUDA, (8, 9), 24_080, 128, 101_376),
    Device("h100", "NVIDIA H100 80GB HBM3", CUDA, (9, 0), 81_090, 132, 232_448),
    Device("h200", "NVIDIA H200", CUDA, (9, 0), 143_167, 132, 232_448),
    Device("b200", "NVIDIA B200", CUDA, (10, 0), 182_632, 148, 232_448),
    Device("gb200", "NVIDIA GB200", CUDA, (10, 0), 188_733, 152, 232_448),
    Device("b300", "NVIDIA B300 SXM6 AC", CUDA, (10, 3), 274_115, 148, 232_448),
    Device("rtx5090", "NVIDIA GeForce RTX 5090", CUDA, (12, 0), 32_109, 170, 101_376),
    Device("rtx-pro-6000", _RTX_PRO, CUDA, (12, 0), 97_250, 188, 101_376),
    Device("dgx-spark", "NVIDIA GB10", CUDA, (12, 1), 124_610, 48, 101_376),
    Device(
        "mi300", "AMD Instinct MI300X", ROCM, (9, 4), 196_592, 304, 65_536, "gfx942", _FNUZ, _FNUZ
    ),
    Device("mi355x", "AMD Instinct MI355X", ROCM, (9, 5), 294_896, 256, 163_840, "gfx950"),
    # vLLM's own code plans for it as for a Hopper card with this memory.
    Device("ascend", "Ascend", ASCEND, (9, 0), 65_536, 132, 232_448, eight_bit="int8"),
)
DEVICES = {device.name: device for device in _ROWS}


def devices_of(platform: str, major: int | None = None) -> tuple[str, ...]:
    chosen = (one for one in _ROWS if one.platform == platform)
    return tuple(one.name for one in chosen if major in (None, one.capability[0]))
