"""Configure the KV connector that a scenario asks for."""

from contextlib import suppress
from typing import Any

from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer import ensure_kv_transfer_shutdown, kv_transfer_state

from sim.config.transfer import OFFLOADING, SIMPLE
from sim.engines.vllm.cpu.connectors.option import parse_option
from sim.engines.vllm.plan import EnginePlan

_HOST_CONNECTORS = {OFFLOADING: "OffloadingConnector", SIMPLE: "SimpleCPUOffloadConnector"}


def connector_options(plan: EnginePlan, node: str) -> dict[str, Any]:
    """Return the `EngineArgs` that give a node its connector. `Store` gives the host its size."""
    if plan.kv_transfer_config:
        return {"kv_transfer_config": parse_option(plan.kv_transfer_config)}
    if plan.transfer is None:
        return {}
    config = KVTransferConfig(
        kv_connector=_HOST_CONNECTORS[plan.transfer.connector],
        kv_role="kv_both",
        kv_load_failure_policy="recompute",
    )
    return {"kv_transfer_config": config}


def shut_down_connectors() -> None:
    """The verdict is in by now, and whatever fails here, the next engine must get a new one."""
    with suppress(Exception):
        ensure_kv_transfer_shutdown()
    kv_transfer_state._KV_CONNECTOR_AGENT = None
