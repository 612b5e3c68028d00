"""Every key of `[design]` that selects a policy, and what such a policy takes and answers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sim.core.formats import FORMATS
from sim.design import (
    block_sizing,
    dtype_resolution,
    preempted_keys,
    ring_sizing,
    scale_calibration,
    zeroing,
)

MAX_SIZE = 1 << 24


class Answer(NamedTuple):
    description: str
    fits: Callable[[Any], bool]


class Decision(NamedTuple):
    policies: dict[str, Any]
    """By name. Plugins add to it."""
    arguments: tuple[str, ...]
    answer: Answer


def _is_formats(answer: Any) -> bool:
    names = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer,)
    return all(isinstance(name, str) and name in FORMATS for name in names)


_YES_OR_NO = Answer("True or False", lambda answer: isinstance(answer, bool))
_SIZE = Answer(
    f"a whole number from 1 to {MAX_SIZE:,}",
    lambda answer: type(answer) is int and 1 <= answer <= MAX_SIZE,
)
_COUNT = Answer("a whole number from 0", lambda answer: type(answer) is int and answer >= 0)
_FORMATS = Answer(f"one of {', '.join(FORMATS)}, or a pair (written, read)", _is_formats)

DECISIONS = {
    "zeroing": Decision(zeroing.POLICIES, ("group", "groups"), _YES_OR_NO),
    "ring_sizing": Decision(ring_sizing.POLICIES, ("ratio", "drafts", "block_size"), _SIZE),
    "block_sizing": Decision(block_sizing.POLICIES, ("asked", "backend", "state_tokens"), _SIZE),
    "dtype_resolution": Decision(dtype_resolution.POLICIES, ("cache",), _FORMATS),
    "scale_calibration": Decision(
        scale_calibration.POLICIES, ("layer", "forward_pass"), _YES_OR_NO
    ),
    "preempted_keys": Decision(preempted_keys.POLICIES, ("computed", "scheduled"), _COUNT),
}
