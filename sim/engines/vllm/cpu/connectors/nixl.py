"""Two of vLLM's engines take their steps together, each with its NixlConnector and no network.

A proxy sends a request to the prefill node with `max_tokens = 1`, and then to the decode node with
the `kv_transfer_params` that came back. Each rank has pools of its own, such as "prefill rank 1".
The prefill node has the decode node's configuration, but no CUDA graphs, and drafts only with EAGLE
or Mamba. `transfer.block_size` is that of its widest group.

A read moves its bytes when its latency is over, and other ranks may overtake a request's first. Of
a load that fails, one read ends with an error, after half of its descriptors or none. kvsan then
lets the prefill node's lease run out, and blocks that wait for a lease for any other reason have
leaked. A handshake takes no time, and one that fails makes the run refused.

Push mode, bidirectional transfers, host buffers, pipeline and context parallelism, and heads that
several ranks share are not run. No notification is lost. The two nodes count as one scheduler for
races. A Mamba convolution is kept in fp32.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from vllm.config import KVTransferConfig
from vllm.platforms import current_platform

from sim.engines.device.patching import returning
from sim.engines.vllm.cpu.connectors.network import Network
from sim.engines.vllm.cpu.connectors.nixl_agent import Agent, Agents
from sim.engines.vllm.cpu.connectors.side_channel import SideChannel
from sim.engines.vllm.cpu.crashes import starting
from sim.engines.vllm.cpu.executor import RanksExecutor
from sim.engines.vllm.cpu.start import Started, start
from sim.engines.vllm.plan import EnginePlan
from sim.trace.events import DEVICE, PREFILL

_CONNECTOR = "vllm.distributed.kv_transfer.kv_connector.v1.nixl"
_POLLER = "vllm.v1.worker.gpu.kv_connector"
_CACHED_LAYOUTS = (
    ("vllm.model_executor.layers.mamba.mamba_utils", "get_conv_state_layout"),
    ("vllm.v1.attention.backends.utils", "get_kv_cache_layout"),
)
"""These answer once for a whole process, and the connector needs other answers."""
_ROLES = {PREFILL: ("kv_producer", "5600"), DEVICE: ("kv_consumer", "5601")}
"""Each node has a role, and a port that names its line of the side channel."""


class CudaPlatform:
    """On a CPU platform, the connector would take other paths, and pin the process to a core."""

    device_type = "cuda"
    set_device = staticmethod(returning(None))

    def __getattr__(self, name: str) -> Any:
        return getattr(current_platform, name)


class Nixl:
    """It stands in for all that the connector reaches outside of vLLM, until `cleanup` ends."""

    def __init__(self, network: Network, version: str, cleanup: ExitStack) -> None:
        self.network, self._version, self._cleanup = network, version, cleanup
        self._agents, self._channel = Agents(network), SideChannel()
        self.seconds = 1000.0
        """This is the time on both nodes, by which their leases run."""
        clock = SimpleNamespace(perf_counter=lambda: self.seconds, monotonic=lambda: self.seconds)
        stand_ins = {
            "NixlWrapper": partial(Agent, self._agents),
            "nixl_agent_config": None,
            "check_nixl_version": returning(None),
            "zmq_ctx": self._channel.socket,
            "ThreadPoolExecutor": returning(self._channel),
            "time": clock,
            "current_platform": CudaPlatform(),
        }
        import_module(_CONNECTOR)
        import_module(_POLLER)
        for name, module in list(sys.modules.items()):
            if name.startswith((_CONNECTOR, _POLLER)):
                for attribute in stand_ins.keys() & vars(module).keys():
                    cleanup.enter_context(patch.object(module, attribute, stand_ins[attribute]))
        cleanup.enter_context(_layouts_for_nixl())

    def start(self, plan: EnginePlan, vocabulary_size: int, node: str) -> Started:
        assert plan.transfer
        role, port = _ROLES[node]
        config = KVTransferConfig(
            kv_connector="NixlConnector",
            kv_role=role,
            engine_id=node,
            kv_buffer_device="cuda",
            kv_load_failure_policy=plan.transfer.kv_load_failure_policy,
        )
        options = {
            "kv_transfer_config": config,
            "tensor_parallel_size": plan.ranks,
            "distributed_executor_backend": RanksExecutor,
        }
        with starting(self._version), patch.dict(os.environ, VLLM_NIXL_SIDE_CHANNEL_PORT=port):
            started = start(plan, vocabulary_size, node, options)
        self._cleanup.callback(started.core.scheduler.connector.shutdown)
        self._cleanup.callback(self._channel.close)
        return started

    def raise_errors(self) -> None:
        """Raise what vLLM has taken for a failed load, though the scenario has not asked for it."""
        if self._agents.error:
            raise self._agents.error
        if error := self._channel.error:
            if type(error) is RuntimeError:  # The handshake states most of its refusals so.
                error = ValueError(str(error)).with_traceback(error.__traceback__)
            with starting(self._version):
                raise error


@contextmanager
def _layouts_for_nixl() -> Iterator[None]:
    def forget() -> None:
        for module, name in _CACHED_LAYOUTS:
            if function := getattr(import_module(module), name, None):
                function.cache_clear()

    with ExitStack() as cleanup:
        cleanup.callback(forget)
        cleanup.enter_context(patch.dict(os.environ, VLLM_SSM_CONV_STATE_LAYOUT="DS"))
        forget()
        yield
