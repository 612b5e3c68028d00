"""Put the built-in engine together: one node, with host memory, or with a prefill node."""

from sim.config.schema import Scenario
from sim.engines.builtin.core import BuiltinCore
from sim.engines.core import Core
from sim.engines.layout import Layout
from sim.engines.layout.peers import host_blocks, prefill_node
from sim.engines.loop import Engine
from sim.engines.timeline import Timeline
from sim.trace.events import HOST, PREFILL


def assemble(
    scenario: Scenario, layout: Layout, step_us: int | None, row_by_row: bool = False
) -> Engine[Core]:
    """With `row_by_row` there are no decode runs, and every Step lists all of its rows."""
    timeline, core = Timeline(step_us), BuiltinCore(scenario, layout, row_by_row)
    if scenario.transfer:
        _connect(scenario, layout, core, timeline)
    return Engine(scenario, core, timeline)


def _connect(scenario: Scenario, layout: Layout, core: BuiltinCore, timeline: Timeline) -> None:
    # A run without transfers starts sooner without these.
    from sim.engines.builtin.network import Network
    from sim.engines.builtin.offload import Offloader
    from sim.engines.builtin.prefill import Receiver, Sender

    assert scenario.transfer
    scheduler, network = core.scheduler, Network(scenario, timeline)
    if scenario.transfer.source == HOST:
        room = host_blocks(scenario)
        scheduler.connector = Offloader(scheduler, scenario.config, layout, network, room)
        return
    their_scenario, their_layout = prefill_node(scenario, layout)
    their_core = BuiltinCore(their_scenario, their_layout, row_by_row=True)
    sender = their_core.scheduler.connector = Sender(their_core.scheduler, their_layout)
    node = Engine(their_scenario, their_core, timeline, PREFILL)
    node.start()
    scheduler.connector = Receiver(scheduler, layout, network, sender, node.submit)
