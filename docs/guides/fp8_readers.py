import sim


@sim.policy("zeroing")
def fp8_readers(group, groups):
    """Zero a page only if an fp8 group takes it, and some group has another format."""
    return group.dtype == "fp8" and any(other.dtype != "fp8" for other in groups)
