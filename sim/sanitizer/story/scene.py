"""A fault, with all that the sanitizer knew when it saw it."""

from sim.sanitizer.fault import Fault
from sim.sanitizer.sanitizer import Sanitizer
from sim.trace.ops import Access, Read, Take


class Scene:
    def __init__(self, fault: Fault, sanitizer: Sanitizer) -> None:
        assert isinstance(fault.op, Access | Take)
        self.fault = fault
        self.op = fault.op
        self.name = fault.op.request.id
        self.groups = sanitizer.groups
        self.group = sanitizer.groups[fault.op.group]
        self.shadow = sanitizer.shadow
        self.ownership = sanitizer.ownership
        self.is_poison = sanitizer.reads.is_poison
        self.holding = sanitizer.ownership.holding(fault.op.request, fault.op.group)
        self.cache = self.group.caches[fault.miscoding.cache] if fault.miscoding else None

    def hit_before_ring(self) -> Read | None:
        """The ring's first row, if the faulty position lies before it."""
        first = self.holding.first_ring_read
        return first if first and self.fault.position < first.start else None

    def label(self, index: int) -> str:
        group = self.groups[index]
        if sum(other.kind == group.kind for other in self.groups) > 1:
            return f"group {index} ({group.kind}, {group.dtype})"
        return f"the {group.kind} group ({group.dtype})"
