"""Weights that do not fit, or heads that do not divide, may do so on another number of GPUs."""

from sim.search.check.deployment import Deployment
from sim.search.check.verdict import Remedy


def other_ranks(deployment: Deployment, names: tuple[str, ...]) -> list[Remedy]:
    """`names` are the flags that set tensor parallelism. More ranks come before fewer."""
    given = [flag for flag in deployment.flags if flag.name in names]
    last = given[-1].words[-1].rpartition("=")[2] if given else "1"
    ranks = int(last) if last.isdecimal() else 1
    nearest = sorted(
        (1 << power for power in range(6)), key=lambda one: (one < ranks, abs(one - ranks))
    )
    name = given[-1].name if given else names[0]
    return [Remedy(add=(name, str(count))) for count in nearest if count != ranks][:5]
