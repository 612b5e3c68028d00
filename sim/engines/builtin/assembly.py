"""Put the built-in engine together: one node, with host memory, or with a prefill node."""

from sim.config.schema import Scenario
from sim.engines.builtin.builtin import BuiltinCore
from sim.engines.layout import Layout
from sim.engines.layout.peers import host_blocks, prefill_node
from sim.engines.loop import Engine
from sim.engines.timeline import Timeline
from sim.trace.ops import HOST, PREFILL


def assemble(scenario: Scenario, layout: Layout, step_us: int | None, doze: bool = True) -> Engine:
    """With `doze`, a request has no explicit row in steps in which nothing happens to it."""
    timeline, core = Timeline(step_us), BuiltinCore(scenario, layout, doze)
    if scenario.transfer:
        _connect(scenario, layout, core, timeline)
    return Engine(scenario, core, timeline)


def _connect(scenario: Scenario, layout: Layout, core: BuiltinCore, timeline: Timeline) -> None:
    # A run without transfers starts sooner without these.
    from sim.engines.builtin.offload import Offloader
    from sim.engines.builtin.prefill import Receiver, Sender
    from sim.engines.builtin.wire import Wire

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
