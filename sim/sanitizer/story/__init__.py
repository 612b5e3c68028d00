"""From a Fault to a Finding: the claim, the history of the page, and a map of its slots."""

from collections.abc import Mapping

from sim.findings import Finding, FindingKind
from sim.sanitizer.fault import Fault
from sim.sanitizer.inputs import tell_input
from sim.sanitizer.memory import Memory
from sim.sanitizer.story.bounds import tell_copy, tell_overflow, tell_zero
from sim.sanitizer.story.claim import claim
from sim.sanitizer.story.history import history
from sim.sanitizer.story.races import tell_race
from sim.sanitizer.story.scene import Scene
from sim.sanitizer.story.slots import slot_map
from sim.trace.events import Allocate, Copy, Input, Zero


def tell(fault: Fault, memory: Memory, memories: Mapping[str, Memory]) -> Finding:
    """Call it before the sanitizer sees another event. `memory` has the faulty block."""
    event, pools = fault.event, {name: one.pool for name, one in memories.items()}
    if fault.race:
        return tell_race(fault, fault.race, memory, pools)
    if isinstance(event, Input):
        return tell_input(event)
    if isinstance(event, Zero):
        return tell_zero(fault, event, memory.ownership)
    if isinstance(event, Copy):
        return tell_copy(fault, event)
    if isinstance(event, Allocate) and fault.kind is FindingKind.INDEX_OVERFLOW:
        return tell_overflow(fault, event, memory.groups[event.group])
    scene = Scene(fault, memory, pools)
    return Finding(
        kind=fault.kind,
        step=event.step,
        request=scene.name,
        group=scene.event.group,
        position=fault.position,
        block=fault.block,
        message=claim(scene),
        history=history(scene),
        slots=slot_map(scene),
        layer=scene.cache.layer if scene.cache else None,
    )
