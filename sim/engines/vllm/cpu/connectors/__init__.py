"""Configure the KV connector that a scenario asks for."""

import json
from typing import Any

from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer import ensure_kv_transfer_shutdown

from sim.engines.vllm.plan import EnginePlan

HOST_BLOCKS_FOR_EACH = 4


def connector_options(plan: EnginePlan, node: str) -> dict[str, Any]:
    """Return the `EngineArgs` that give a node its connector."""
    if plan.kv_transfer_config:
        return {"kv_transfer_config": KVTransferConfig(**json.loads(plan.kv_transfer_config))}
    if plan.transfer is None:
        return {}
    blocks = plan.transfer.num_blocks or HOST_BLOCKS_FOR_EACH * plan.config.num_blocks
    extra = {"cpu_bytes_to_use": blocks * plan.page_bytes * len(plan.layers)}
    config = {"kv_connector": "OffloadingConnector", "kv_connector_extra_config": extra}
    return {"kv_transfer_config": KVTransferConfig(kv_role="kv_both", **config)}


def shut_down_connectors() -> None:
    ensure_kv_transfer_shutdown()
