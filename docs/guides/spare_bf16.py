import sim

FINITE_AS_BF16 = {"bf16", "fp16", "fp8", "fp8_e5m2"}


@sim.policy("zeroing")
def spare_bf16(group, groups):
    """As mixed-precision, but a bf16 reader is spared where no leftover can harm it."""
    if any(other.kind == "mamba" for other in groups):
        return True
    formats = {other.dtype for other in groups}
    if group.dtype == "bf16" and formats <= FINITE_AS_BF16:
        return False
    return len(formats) > 1
