"""From a Fault to a Finding: the claim, the history of the page, and a map of its slots."""

from sim.findings import Finding
from sim.sanitizer.fault import Fault
from sim.sanitizer.sanitizer import Sanitizer
from sim.sanitizer.story.claim import claim
from sim.sanitizer.story.history import history
from sim.sanitizer.story.races import tell_race
from sim.sanitizer.story.scene import Scene
from sim.sanitizer.story.slots import slot_map

__all__ = ["tell", "tell_race"]


def tell(fault: Fault, sanitizer: Sanitizer) -> Finding:
    """Call it before the sanitizer sees another Op."""
    if fault.told:
        return fault.told
    scene = Scene(fault, sanitizer)
    return Finding(
        kind=fault.kind,
        step=scene.op.step,
        request=scene.op.request.id,
        group=scene.op.group,
        position=fault.position,
        block=fault.block,
        message=claim(scene),
        history=history(scene),
        slots=slot_map(scene),
        layer=scene.cache.layer if scene.cache else None,
    )
