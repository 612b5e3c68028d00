"""A prefill node and a decode node step together, behind a proxy that passes requests on."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from sim.engines.device.log import Log
from sim.engines.step import Step
from sim.engines.vllm.cpu.connectors.network import Network
from sim.engines.vllm.cpu.connectors.nixl import Nixl
from sim.engines.vllm.cpu.connectors.node_plans import plan_nodes
from sim.engines.vllm.cpu.forward import Truth
from sim.engines.vllm.cpu.node import QUIET_STEPS, Node
from sim.engines.vllm.cpu.start import Started
from sim.engines.vllm.job import Job
from sim.engines.watchdog import Watchdog
from sim.trace import events
from sim.trace.events import DEVICE, PREFILL, Cause
from sim.trace.request import Request

STEP_SECONDS = 0.008
IDLE_STEP_SECONDS = 1.0
"""Time passes faster while the decode node is idle, and a lease has yet to end."""
LONGEST_LEASE_SECONDS = 600
_FOR_REMOTE_DECODE = {"do_remote_decode": True, "do_remote_prefill": False} | dict.fromkeys(
    ("remote_engine_id", "remote_block_ids", "remote_host", "remote_port")
)


class PrefillNode(Node):
    def holds(self, request: int) -> bool:
        return str(request) in self._holding


class DecodeNode(Node):
    """The main loop drives this node, and through it the prefill node and the network."""

    def __init__(
        self,
        job: Job,
        vocabulary_size: int,
        truth_of: Callable[[Started], Truth],
        log: Log,
        version: str,
        cleanup: ExitStack,
    ) -> None:
        theirs, ours = plan_nodes(job.scenario, job.plan)
        self._network = Network(job.scenario, log)
        self._nixl = Nixl(self._network, version, cleanup)
        started = self._nixl.start(theirs, vocabulary_size, PREFILL)
        if job.plant:
            job.plant(started.core.scheduler)
        self._prefill = prefill = PrefillNode(started, truth_of(started), log, version)
        self.started = self._nixl.start(ours, vocabulary_size, DEVICE)
        self.started.refused_at = self.started.refused_at or started.refused_at
        if job.plant:
            job.plant(self.started.core.scheduler)
        super().__init__(self.started, truth_of(self.started), log, version)
        self.pools = [*self.pools, *prefill.pools]
        prefill.on_output = self._prefilled
        self._watchdog = Watchdog(theirs.config, prefill)
        self._away: set[Request] = set()
        self._returned: list[tuple[Request, Any]] = []
        """The prefill node has answered these requests, each with its `kv_transfer_params`."""
        self._failed_at: dict[int, float] = {}
        """Nobody tells the prefill node of a failed load, so its blocks wait for their lease."""
        self._their_step = Step(0, PREFILL)
        if theirs.block_size != ours.block_size:  # torch's operations then rearrange what arrives.
            for worker in self.workers:
                worker.gpu.pages.is_watched_closely = True

    def live_requests(self) -> int:
        return super().live_requests() + len(self._away)

    def has_work_in_flight(self) -> bool:
        is_busy = super().has_work_in_flight() or self._prefill.has_work_in_flight()
        return is_busy or bool(self._failed_at)

    def waits_for_others(self) -> bool:
        return super().waits_for_others() or not self._live

    def begin(self, step: Step) -> None:
        self._their_step = Step(step.index, PREFILL, step.time_us)
        self._prefill.begin(self._their_step)
        super().begin(step)
        self._pass_time()
        for read in self._network.land_due():
            if read.fails:
                self._failed_at[read.request] = self._nixl.seconds
        returned, self._returned = self._returned, []
        for request, parameters in returned:
            self._away.remove(request)
            self._submit(request, extra_args={"kv_transfer_params": parameters})

    def add(self, request: Request, **sampling: Any) -> None:
        if not self._network.is_remote(request.index):
            super().add(request, **sampling)
            return
        self._tell(events.Arrive, request)
        self._away.add(request)
        extra = {"kv_transfer_params": dict(_FOR_REMOTE_DECODE)}
        self._prefill.add(request, max_tokens=1, extra_args=extra)

    def abort(self, request: Request, now: int) -> bool:
        """The proxy hangs up on the node that has the request."""
        if request not in self._away:
            return super().abort(request, now)
        self._away.remove(request)
        self._prefill.abort(request, now)
        self._step.finished.append(request)
        self._tell(events.Finish, request, Cause.ABORTED)
        return True

    def advance(self, step: Step) -> None:
        self._prefill.advance(self._their_step)
        hopeless = self._watchdog.hopeless(self._their_step)
        if hopeless and not self._may_release():
            self.abort(hopeless[0], step.index)
            step.stalled = hopeless[0], f"on the prefill node, {hopeless[1]}"
        self.workers[0].gpu.select()
        try:
            super().advance(step)
        finally:
            self._nixl.raise_errors()

    def drain(self, first_step: int) -> None:
        super().drain(first_step)
        self._prefill.drain(self._log.step + 1)

    def _prefilled(self, request: Request, output: Any) -> None:
        if output.finished and request in self._away:
            self._returned.append((request, json.loads(json.dumps(output.kv_transfer_params))))

    def _pass_time(self) -> None:
        nixl = self._nixl
        self._failed_at = {
            request: then
            for request, then in self._failed_at.items()
            if self._prefill.holds(request) and nixl.seconds < then + LONGEST_LEASE_SECONDS
        }
        is_idle = self._quiet_steps >= QUIET_STEPS
        nixl.seconds += IDLE_STEP_SECONDS if is_idle and self._failed_at else STEP_SECONDS

    def _may_release(self) -> bool:
        """Say whether the prefill node may yet get back some of the blocks that it keeps."""
        is_busy = self._live or self._returned or self._quiet_steps < QUIET_STEPS
        return bool(is_busy or self._failed_at)

    def _has_transfers(self) -> bool:
        return bool(self._network.in_flight) or super()._has_transfers()
