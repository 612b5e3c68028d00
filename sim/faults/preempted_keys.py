"""`design.preempted_keys`: how much of a preempted request stays in the prefix cache?

Blocks get their keys when a row is scheduled. Under the priority policy the victim may already have
a row in this step's batch, and that row never runs. A policy takes the tokens computed before the
row and the row's length, and answers how many tokens keep their keys.
"""

from collections.abc import Callable

Policy = Callable[[int, int], int]


def keep(computed: int, scheduled: int) -> int:
    """vLLM 0.26.0 to 0.35.0: the keys stay as they are."""
    return computed + scheduled


def drop_unwritten(computed: int, scheduled: int) -> int:
    return computed


POLICIES: dict[str, Policy] = {"keep": keep, "drop-unwritten": drop_unwritten}
