"""The keys of `[worker]` say what a worker does besides the scheduler's rows."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from sim.config.rules import ReadBy, between, convert, one_of


def _magnitude(value: Any) -> Any:
    """JSON has no NaN, so it is kept as a word."""
    return "nan" if str(value).lower() == "nan" else between(convert(value, float), 0, 1e9)


@dataclass(frozen=True, kw_only=True)
class WorkerSpec:
    """`--engine vllm` follows only `cuda_graphs` and `model_runner`, and no other engine does."""

    memory: Annotated[str, one_of(("zeros", "uninitialised"))] = "zeros"
    """The pool holds this at first. Uninitialised bytes can be NaN.

    vLLM allocates zeros, but its V2 runner's warm-up then leaves keys and values in the first
    blocks, and clears only the null block.
    """
    warm_up: Annotated[float | str, ReadBy(_magnitude)] | None = None
    """Before serving, a pass writes junk of this magnitude, or "nan", to every block."""
    dummy_steps: bool = False
    """After each idle spell a dummy token runs, as on a data-parallel rank."""
    cascade: bool = False
    """Full attention reads the prefix that a batch shares through its first request's table.

    `--record` and vLLM refuse it.
    """
    cuda_graphs: bool = field(default=False, repr=False)
    """Decode steps are padded, and replayed from full CUDA graphs."""
    model_runner: Annotated[str, one_of(("v1", "v2"))] | None = field(default=None, repr=False)
    """vLLM takes this model runner, and by default the one that it would choose."""
