"""The options of `run` and `audit`, which `run` explains."""

import os
from dataclasses import dataclass

from sim.errors import InputError, suggest
from sim.replay.device import DEVICES, KERNELS, Target, choose_target
from sim.search.runner.inspection import Progress

ENGINES = ("builtin", "vllm")


@dataclass(frozen=True)
class Options:
    engine: str = "builtin"
    record: str | os.PathLike[str] | None = None
    events: str | os.PathLike[str] | None = None
    diff: str | None = None
    cross_check: bool = False
    device: str = "auto"
    kernels: str = "kvsan"
    keep_going: bool = False
    progress: Progress | None = None

    def __post_init__(self) -> None:
        _require_choice("engine", self.engine, ENGINES)
        if self.diff is not None:
            _require_choice("diff", self.diff, ENGINES[1:])
        _require_choice("device", self.device, DEVICES)
        _require_choice("kernels", self.kernels, KERNELS)

    @property
    def needs_vllm(self) -> bool:
        return self.engine == "vllm" or self.diff is not None

    def target(self) -> Target | None:
        """Return where the cross-check runs, if there is one. This imports torch."""
        wanted = self.cross_check or self.kernels != "kvsan"
        return choose_target(self.device, self.kernels) if wanted else None


def _require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"unknown {name} {value!r}; {suggest(str(value), choices)}")
