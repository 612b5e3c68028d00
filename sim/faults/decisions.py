"""Every key of `[design]` that selects a policy."""

from typing import Any

from sim.caches.formats import FORMATS
from sim.faults import (
    address_map,
    block_sizing,
    dtype_resolution,
    hit_rule,
    keys,
    lifetime,
    ordering,
    preempted_keys,
    read_scales,
    reserve,
    ring_sizing,
    scale_calibration,
    state_protocol,
    table_view,
    zeroing,
)
from sim.faults.decision import COUNT, SIZE, YES_OR_NO, Answer, Decision


def _is_formats(answer: Any) -> bool:
    names = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer,)
    return all(isinstance(name, str) and name in FORMATS for name in names)


_FORMATS = Answer(f"one of {', '.join(FORMATS)}, or a pair (written, read)", _is_formats)

FOUNDING = (
    Decision("zeroing", ("group", "groups"), YES_OR_NO, "mixed-precision", zeroing.POLICIES),
    Decision(
        "ring_sizing", ("ratio", "drafts", "block_size"), SIZE, "widen-capped", ring_sizing.POLICIES
    ),
    Decision(
        "block_sizing",
        ("asked", "backend", "state_tokens"),
        SIZE,
        "negotiate",
        block_sizing.POLICIES,
    ),
    Decision("dtype_resolution", ("cache",), _FORMATS, "option", dtype_resolution.POLICIES),
    Decision(
        "scale_calibration",
        ("layer", "forward_pass"),
        YES_OR_NO,
        "per-layer",
        scale_calibration.POLICIES,
    ),
    Decision("preempted_keys", ("computed", "scheduled"), COUNT, "keep", preempted_keys.POLICIES),
)
"""Any policy of these leaves the engine free to skip over plain decode rows."""

_FURTHER = (
    decision
    for module in (
        ordering,
        lifetime,
        keys,
        hit_rule,
        table_view,
        reserve,
        address_map,
        state_protocol,
        read_scales,
    )
    for decision in vars(module).values()
    if isinstance(decision, Decision)
)

DECISIONS = {decision.key: decision for decision in (*FOUNDING, *_FURTHER)}

OF_THE_SCHEDULER = (
    *("preempted_keys", "release_in_flight", "window_count", "eagle_drop", "hit_voters"),
    *("lookahead", "preemption", "state_chunks"),
)
"""Besides `zeroing`, those that vLLM's own scheduler makes when it is the engine."""
