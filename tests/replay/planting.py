"""Make the sanitizer lie about one Op, or keep quiet about some."""

from sim.findings import Finding
from sim.sanitizer.fault import Fault
from sim.sanitizer.sanitizer import Sanitizer


def rewrite_faults(monkeypatch, rewrite):
    """`rewrite` takes each Op and its true fault, and returns the fault to report."""
    apply, receive = Sanitizer.apply, Sanitizer.receive
    monkeypatch.setattr(Sanitizer, "apply", lambda self, op: rewrite(op, apply(self, op)))
    monkeypatch.setattr(
        Sanitizer, "receive", lambda self, op, source: rewrite(op, receive(self, op, source))
    )


def plant(monkeypatch, kind, chosen, miscoding=None):
    """Report a `kind` of fault on the first Op that is `chosen`."""
    planted = []

    def rewrite(op, fault):
        if planted or not chosen(op):
            return fault
        planted.append(op)
        request = op.request.id if hasattr(op, "request") else None
        told = Finding(kind=kind, step=op.step, request=request, message="planted")
        return Fault(kind, op, 0, 1, miscoding=miscoding, told=told)

    rewrite_faults(monkeypatch, rewrite)


def hide(monkeypatch, *kinds):
    rewrite_faults(monkeypatch, lambda _, fault: None if fault and fault.kind in kinds else fault)
