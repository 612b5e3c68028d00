"""These helpers make the sanitizer lie about one event, or keep quiet about some."""

from sim.findings import KINDS, Finding, FindingKind
from sim.sanitizer.fault import Fault
from sim.sanitizer.sanitizer import Sanitizer
from sim.trace.decode_run import expand
from sim.trace.events import DecodeRun


def plant(monkeypatch, kind, chosen, details=lambda event: {}):
    """Report a `kind` of fault on the first event that is `chosen`, also within a DecodeRun."""
    apply, planted = Sanitizer.apply, []

    def lying(self, event):
        faults, is_run = apply(self, event), isinstance(event, DecodeRun)
        parts = expand(event, self.memories[event.pool].pool) if is_run else [event]
        if planted or not (part := next(filter(chosen, parts), None)):
            return faults
        planted.append(part)
        name = request.id if (request := getattr(part, "request", None)) else None
        self.findings.append(Finding(kind=kind, step=part.step, request=name, message="planted"))
        return (*faults, Fault(FindingKind(kind), part, is_new=True, **details(part)))

    monkeypatch.setattr(Sanitizer, "apply", lying)


def hide(monkeypatch, *kinds):
    """Drop the faults of these kinds, or with none given all faults."""
    apply, kinds = Sanitizer.apply, kinds or KINDS

    def quiet(self, event):
        faults = apply(self, event)
        self.findings[:] = [finding for finding in self.findings if finding.kind not in kinds]
        return [fault for fault in faults if fault.kind not in kinds]

    monkeypatch.setattr(Sanitizer, "apply", quiet)
