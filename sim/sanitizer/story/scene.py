"""A fault, with all that the sanitizer knew when it saw it."""

from collections.abc import Mapping

from sim.caches.groups import Mamba
from sim.sanitizer.fault import Fault
from sim.sanitizer.memory import Memory
from sim.trace.events import Access, Load, Pool, Read, TableEdit
from sim.trace.slots import locate


class Scene:
    def __init__(self, fault: Fault, memory: Memory, pools: Mapping[str, Pool]) -> None:
        event = fault.event
        assert isinstance(event, Access | TableEdit)
        self.fault, self.event, self.pools = fault, event, pools
        self.name = event.request.id
        self.groups, self.group = memory.groups, memory.groups[event.group]
        self.is_state = isinstance(self.group, Mamba)
        self.shadow, self.ownership = memory.shadow, memory.ownership
        self.is_poison = memory.reads.is_poison
        self.holding = memory.ownership.holdings[event.group].get(event.request)
        self.cache = self.group.caches[fault.miscoding.cache] if fault.miscoding else None
        self.slot = fault.position % self.group.page_slots
        """The faulty position lies in this slot of its block."""
        if isinstance(event, Access):
            for run in locate(event, self.group, fault.position, fault.position + 1):
                self.slot = run.slots.start

    def hit_before_ring(self) -> Read | None:
        """Return the ring's first row, if the faulty position lies before it."""
        first = self.holding.first_ring_read if self.holding else None
        return first if first and self.fault.position < first.start else None

    def load(self) -> Load | None:
        """Return the Load that put the faulty slot's bytes or zeros there, if one did."""
        block, found = self.fault.block, self.fault.found
        if found or not block or not isinstance(self.event, Read):
            return found.writer.load if found else None
        load, take = self.shadow.loaded.get(block), self.ownership.taken[block]
        return load if load and (take is None or load.step >= take.step) else None

    def label(self, index: int) -> str:
        group = self.groups[index]
        if sum(other.kind is group.kind for other in self.groups) > 1:
            return f"group {index} ({group.kind}, {group.dtype})"
        return f"the {group.kind} group ({group.dtype})"
