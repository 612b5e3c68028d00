"""How the loads from a store fare: as the scenario wants, and as the connector reports."""

from collections.abc import Callable, Sequence
from typing import Any

from sim.config.requests import RequestSpec
from sim.config.schema import Scenario
from sim.config.transfer import SIMPLE
from sim.engines.device.gpu import Fate
from sim.engines.device.log import Log
from sim.engines.vllm.cpu.connectors.host import survives_failed_loads
from sim.engines.vllm.cpu.connectors.option import OPTION
from sim.errors import CannotCheck
from sim.trace.events import HOST, Pool, Read
from sim.trace.slots import touched_blocks
from sim.trace.tokens import stable_hash

_UNLISTED = RequestSpec(prompt=((0, 1),), max_tokens=1)


def require_followed(scenario: Scenario, is_given: bool, version: str) -> None:
    """Raise `CannotCheck` for a key that the connector cannot be made to follow."""
    transfer, requests = scenario.transfer, list(enumerate(scenario.requests))
    failing = [f"requests.{index}.load_fails" for index, spec in requests if spec.load_fails]
    staying = [f"requests.{index}.remote" for index, spec in requests if spec.remote is False]
    others = []
    if transfer:
        failing += ["transfer.failure_share"] * (transfer.failure_share > 0)
        staying += ["transfer.remote_share"] * (transfer.remote_share < 1)
        others += ["transfer.source"] * (transfer.source != HOST)
        others += ["transfer.num_blocks"] * bool(transfer.num_blocks)
        others += ["transfer.connector"] * (transfer.connector == SIMPLE)
    if is_given:
        keys, cause = failing + staying + others, f"the connector of {OPTION} decides that itself"
    elif staying:
        keys, cause = staying, "vLLM's offloading lets every request load"
    elif transfer and transfer.connector == SIMPLE:
        keys, cause = failing, "SimpleCPUOffloadConnector expects no load to fail"
    else:
        keys = [] if survives_failed_loads() else failing
        cause = f"the OffloadingConnector of vLLM {version} expects no load to fail"
    if keys:
        raise CannotCheck(f"{scenario.name}: {keys[0]}: {cause}", "leave the key out")


def fates(scenario: Scenario, scheduler: Any) -> Callable[[set[int]], Fate]:
    """Return a function that settles a load, by the requests that hold its blocks."""
    share = scenario.transfer.failure_share if scenario.transfer else 0
    is_settled = share or any(one.latency or one.load_fails for one in scenario.requests)

    def fate_of(blocks: set[int]) -> Fate:
        latencies, fails = [], False
        for name in scheduler.requests if blocks and is_settled else ():
            if any(map(blocks.intersection, scheduler.kv_cache_manager.get_block_ids(name))):
                spec = scenario.requests[int(name)] if scenario.requests else _UNLISTED
                is_drawn = stable_hash(scenario.seed, int(name), "fail") < share * (1 << 62)
                fails |= is_drawn if spec.load_fails is None else spec.load_fails
                latencies += [spec.latency - 1] if spec.latency else []
        return Fate(max(latencies, default=None), fails)

    return fate_of


class FailedLoads:
    """vLLM discards what a row makes of a block whose load is reported to have failed.

    So such reads are left out, up to the step in which the scheduler hears of the failure.
    """

    def __init__(self) -> None:
        self.count = 0
        self._reported: set[int] = set()
        self._heard: set[int] = set()

    def listen(self, connector: Any) -> None:
        report = connector.get_block_ids_with_load_errors

        def reported() -> Any:
            self._reported.update(blocks := report())
            self.count += bool(blocks)
            return blocks

        connector.get_block_ids_with_load_errors = reported

    def follow(self, scheduler: Any) -> None:
        update = scheduler.update_from_output

        def updated(scheduled: Any, output: Any, *rest: Any, **options: Any) -> Any:
            self._heard.update(getattr(output.kv_connector_output, "invalid_block_ids", ()))
            return update(scheduled, output, *rest, **options)

        scheduler.update_from_output = updated

    def excuse(self, log: Log, pools: Sequence[Pool]) -> None:
        """Call it at the end of each step."""
        if self._reported:
            groups = {pool.name: pool.groups for pool in pools}
            log.events[:] = [
                event
                for event in log.events
                if not isinstance(event, Read)
                or self._reported.isdisjoint(touched_blocks(event, groups[event.pool][event.group]))
            ]
        self._reported -= self._heard
        self._heard.clear()
