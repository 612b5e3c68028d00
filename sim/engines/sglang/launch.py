"""Make a Scheduler as SGLang's launcher would. Only SGLang's own processes import this."""

from contextlib import suppress
from importlib import import_module
from inspect import signature
from typing import Any

from sim.engines.device.patching import override, returning


def srt(module: str) -> Any:
    return import_module(f"sglang.srt.{module}")


def override_if_there(module: str, **attributes: Any) -> None:
    """Replace names in one of SGLang's modules, unless this release lacks the module."""
    with suppress(ModuleNotFoundError):
        override(srt(module), **attributes)


def new_scheduler(arguments: Any) -> Any:
    """Return the first rank's Scheduler for these ServerArgs."""
    getattr(arguments, "resolve_once", returning(None))()
    arguments.check_server_args()
    module = srt("managers.scheduler")
    override(
        module,
        create_scheduler_watchdog=returning(None),  # It would signal the parent process.
        create_load_snapshot_writer=returning(None),  # It would use shared memory.
    )
    ranks = list(signature(module.Scheduler).parameters)[2:]
    if hasattr(module, "SpawnRanks"):
        module.publish(arguments, role="scheduler", ranks=module.SpawnRanks(world_rank=0, gpu_id=0))
    elif hasattr(module, "publish"):
        module.publish(arguments, role="scheduler")
    numbers = {name: None if name == "dp_rank" else 0 for name in ranks}
    return module.Scheduler(arguments, _Ports(), **numbers)


class _Ports:
    """No socket is opened, so any address will do."""

    nccl_port = 0

    def __getattr__(self, name: str) -> str:
        return "ipc://nowhere"
