"""The options of `run` and `audit`, which `run` explains."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sim.engines.vllm.install import put_on_path
from sim.errors import InputError, suggest
from sim.replay.device import DEVICES, KERNELS, Target, choose_target
from sim.search.runner.inspection import Progress
from sim.search.runner.registry import VLLM, engine_named

DIFFS = (VLLM,)


class WithConnector(str):
    """This is the engine `vllm` with a `--kv-transfer-config`. It goes wherever a name does.

    The option names code to run, so it is no key of a scenario.
    """

    kv_transfer_config: str


def with_connector(engine: str, kv_transfer_config: str | Mapping[str, Any] | None) -> str:
    if kv_transfer_config is None:
        return engine
    if engine != VLLM:
        raise InputError("--kv-transfer-config needs --engine vllm")
    config: Any = kv_transfer_config
    try:
        config = json.loads(config) if isinstance(config, str) else dict(config)
    except json.JSONDecodeError as error:
        raise InputError(f"--kv-transfer-config: character {error.pos + 1}: {error.msg}") from None
    if not (isinstance(config, dict) and config.get("kv_connector")):
        example = '{"kv_connector": "ExampleConnector", "kv_role": "kv_both"}'
        raise InputError(f"--kv-transfer-config: expected a JSON object such as {example}")
    named = WithConnector(engine)
    named.kv_transfer_config = json.dumps(config)
    return named


def connector_of(engine: str) -> str | None:
    return engine.kv_transfer_config if isinstance(engine, WithConnector) else None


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
    is_search: bool = False
    """The run is one of many, so vLLM's worker may be reused, and no source line is traced."""

    def __post_init__(self) -> None:
        engine_named(self.engine)
        if self.diff is not None:
            _require_choice("diff", self.diff, DIFFS)
        _require_choice("device", self.device, DEVICES)
        _require_choice("kernels", self.kernels, KERNELS)

    def target(self) -> Target | None:
        """Return where the cross-check runs, if there is one. This imports torch."""
        wanted = self.cross_check or self.kernels != "kvsan"
        if wanted:
            put_on_path()  # A release in the cache has torch, if this Python has none.
        return choose_target(self.device, self.kernels) if wanted else None


def _require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"unknown {name} {value!r}; {suggest(str(value), choices)}")
