"""Put the built-in engine together: one node, with host memory, or with a prefill node."""

from sim.core.ops import HOST, PREFILL
from sim.engine.builtin import BuiltinCore
from sim.engine.loop import Engine
from sim.engine.timeline import Timeline
from sim.layout import Layout
from sim.layout.peers import host_blocks, prefill_node
from sim.scenario.schema import Scenario


def assemble(scenario: Scenario, layout: Layout, step_us: int | None, doze: bool = True) -> Engine:
    """With `doze`, a request has no explicit row in steps in which nothing happens to it."""
    timeline, core = Timeline(step_us), BuiltinCore(scenario, layout, doze)
    if scenario.transfer:
        _connect(scenario, layout, core, timeline)
    return Engine(scenario, core, timeline)


def _connect(scenario: Scenario, layout: Layout, core: BuiltinCore, timeline: Timeline) -> None:
    # A run without transfers starts sooner without these.
    from sim.engine.offload import Offloader
    from sim.engine.prefill import Receiver, Sender
    from sim.engine.wire import Wire

    assert scenario.transfer
    scheduler, wire = core.scheduler, Wire(scenario, timeline)
    if scenario.transfer.source == HOST:
        room = host_blocks(scenario)
        scheduler.connector = Offloader(scheduler, scenario.config, layout, wire, room)
        return
    their_scenario, their_layout = prefill_node(scenario, layout)
    their_core = BuiltinCore(their_scenario, their_layout)
    sender = their_core.scheduler.connector = Sender(their_core.scheduler, their_layout)
    node = Engine(their_scenario, their_core, timeline, PREFILL)
    node.start()
    scheduler.connector = Receiver(scheduler, layout, wire, sender, node.submit)
