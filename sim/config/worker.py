"""The keys of `[worker]`: what a worker does besides the scheduler's rows."""

from dataclasses import dataclass
from typing import Any

from sim.config.rules import boolean, choice, key, number


def _magnitude(value: Any) -> Any:
    """JSON has no NaN, so it is kept as a word."""
    return "nan" if str(value).lower() == "nan" else number(0, 1e9)(value)


@dataclass(frozen=True, kw_only=True)
class WorkerSpec:
    memory: str = key(choice(("zeros", "uninitialised")), "zeros")
    warm_up: float | str | None = key(_magnitude, None)
    dummy_steps: bool = key(boolean, False)
    cascade: bool = key(boolean, False)
