"""These are the accelerators that kvsan knows."""

from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class Device:
    name: str
    family: str
    """The devices of a family run the same kernels."""
    memory_bytes: int
    """The driver reports this for the common model, which is less than the name promises."""
    fp8: str = "fp8"
    """The option "fp8" means this format here."""
    eight_bit: str = "fp8"
    """The hardware itself favours this 8-bit format."""


DEVICES = {
    device.name: device
    for device in (
        Device("a100", "ampere", 81_920 * MIB),
        Device("h100", "hopper", 81_559 * MIB),
        Device("h200", "hopper", 143_771 * MIB),
        Device("b200", "blackwell", 183_359 * MIB),
        Device("mi300", "rocm", 196_592 * MIB, fp8="fp8_e4m3fnuz", eight_bit="fp8_e4m3fnuz"),
        Device("ascend", "ascend", 65_536 * MIB, eight_bit="int8"),
    )
}
