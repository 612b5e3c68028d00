"""The keys of `[worker]` say what a worker does besides the scheduler's rows."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from sim.config.rules import ReadBy, between, convert, one_of


def _magnitude(value: Any) -> Any:
    """JSON has no NaN, so it is kept as a word."""
    return "nan" if str(value).lower() == "nan" else between(convert(value, float), 0, 1e9)


@dataclass(frozen=True, kw_only=True)
class WorkerSpec:
    memory: Annotated[str, one_of(("zeros", "uninitialised"))] = "zeros"
    warm_up: Annotated[float | str, ReadBy(_magnitude)] | None = None
    dummy_steps: bool = False
    cascade: bool = False
    cuda_graphs: bool = field(default=False, repr=False)
    model_runner: Annotated[str, one_of(("v1", "v2"))] | None = field(default=None, repr=False)
