"""What a cross-check cannot look at. This module needs no torch."""

from collections.abc import Sequence

from sim.findings import Finding
from sim.result import CrossCheck
from sim.status import Unchecked

_NO_READ = Unchecked(
    "the kernels: the run made no read that the cross-check could compare",
    "give it a request that reads its cache back, or leave out --cross-check",
)


def is_beyond_kernels(finding: Finding) -> bool:
    """Say whether a finding concerns the scheduler alone, so that no Op can show it.

    Without a request, a finding on the pool's books is a leak or a faulty free queue, and an
    overflow during the run is a batch beyond the scheduler's limits.
    """
    if finding.kind in ("pool-accounting", "index-overflow"):
        return finding.request is None and finding.step is not None
    return finding.kind in ("stall", "crash")


def left_unchecked(check: CrossCheck, findings: Sequence[Finding]) -> tuple[Unchecked, ...]:
    """Return the reasons for which a run without findings is still not clean."""
    if findings or check.verdict == "disagree":
        return ()
    if not check.reads:
        return (_NO_READ,)
    return tuple(
        Unchecked(
            f"vLLM's kernels: kvsan's stood in where {why}",
            "leave out --kernels vllm to get a verdict from kvsan's kernels",
        )
        for why in check.unsupported
    )
