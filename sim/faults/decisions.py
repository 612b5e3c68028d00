"""`DECISIONS` lists every hook, with the mechanisms that a design can put on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sim.caches.groups import Kind
from sim.config.design import Design
from sim.faults import block_sizing, dtype_resolution, ring_sizing, scale_calibration, zeroing
from sim.faults.hooks import SOUND
from sim.faults.named import FAULTS as FAULTS

# These design choices are not named faults, because an engine can run soundly under more than one
# of their policies, or because vLLM runs under one that is not sound.
_CHOICES: dict[str, dict[str, Any]] = {
    "zeroing": zeroing.POLICIES,
    "ring_sizing": ring_sizing.POLICIES,
    "block_sizing": block_sizing.POLICIES,
    "dtype_resolution": dtype_resolution.POLICIES,
    "scale_calibration": scale_calibration.POLICIES,
    "preempted_keys": {
        "keep": lambda computed, scheduled: computed + scheduled,  # vLLM 0.26.0 to 0.35.0 do this.
        "drop-unwritten": SOUND.preempted_keys,
    },
    "load_zeroing": {"skip": SOUND.load_zeroing, "like-any-page": lambda channel: True},
    "load_order": {
        "never": lambda channel: False,
        "copies-wait": SOUND.load_order,
        "always": lambda channel: True,
    },
    "release_in_flight": {
        "as-asked": lambda asked, transfers: asked,
        "wait-with-transfers": SOUND.release_in_flight,
    },
    # vLLM sends its worker only new blocks, so a vacated column keeps its old block.
    "worker_table": {"append-only": lambda kind: False, "mirror": SOUND.worker_table},
    "capacity": {
        "unchecked": SOUND.capacity,
        "all-blocks": lambda num_blocks: num_blocks,
        "usable-blocks": lambda num_blocks: num_blocks - 1,
    },
    # Without padding, the block sizes must make the pages equal. Scaling gives smaller pages more
    # tokens, which leaves a Mamba state as large as it was.
    "page_sizing": {
        "unpadded": lambda kind, own, largest: own,
        "scale-block-size": lambda kind, own, largest: own if kind == Kind.MAMBA else largest,
        "pad": SOUND.page_sizing,
    },
}


@dataclass(frozen=True)
class Decision:
    """A decision is a hook with its policies by name. Plugins add to those."""

    key: str
    default: str
    policies: dict[str, Callable[..., Any]]

    @property
    def is_field(self) -> bool:
        """Has `Design` a field for this hook? If not, its fault is listed in `Design.faults`."""
        return hasattr(Design, self.key)

    def policy_in(self, design: Design) -> str:
        if self.is_field:
            return str(getattr(design, self.key))
        return next((name for name in design.faults if name in self.policies), self.default)

    def with_policy(self, design: Design, policy: str) -> Design:
        """Return a copy of the design that has `policy` on this hook."""
        if self.is_field:
            changes: dict[str, Any] = {self.key: policy}
            return replace(design, **changes)
        faults = (set(design.faults) - set(self.policies)) | {policy}
        return replace(design, faults=tuple(sorted(faults - {self.default})))


def _decision(hook: str) -> Decision:
    default = getattr(Design, hook, "sound")
    if hook in _CHOICES:
        return Decision(hook, default, dict(_CHOICES[hook]))
    faults = {fault.policy: fault.mechanism for fault in FAULTS.values() if fault.hook == hook}
    return Decision(hook, default, faults | {default: getattr(SOUND, hook)})


# The keys come in the order of Design's fields, which decides the fix that a search names first.
_HOOKS = [*(key for key in Design.__annotations__ if hasattr(SOUND, key)), *vars(SOUND)]
DECISIONS = {hook: _decision(hook) for hook in _HOOKS}

MAIN_CHOICES = tuple(DECISIONS.values())[:6]
"""These act on an ordinary layout and workload, so a search for any design draws from them."""

OF_THE_SCHEDULER = (
    *("preempted_keys", "release_in_flight", "window_count", "eagle_drop", "hit_voters"),
    *("lookahead", "preemption", "state_chunks"),
)
"""vLLM's own scheduler makes these decisions, and `zeroing`, when it is the engine."""
