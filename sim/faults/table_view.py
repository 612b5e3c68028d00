"""What the copies of a block table hold: the worker's, the connector's, and a dummy step's."""

from sim.caches.groups import NULL_BLOCK
from sim.faults.decision import YES_OR_NO, Decision, whole_number

WORKER_TABLE = Decision("worker_table", ("kind",), YES_OR_NO, "mirror")
CONNECTOR_TABLE = Decision("connector_table", ("kind",), YES_OR_NO, "mirror")
"""Does the copy hear that a column was vacated, in a group of this kind?"""


@WORKER_TABLE.policy("append-only")
@CONNECTOR_TABLE.policy("append-only")
def append_only(kind: str) -> bool:
    """It is sent new blocks alone, so a vacated column keeps its old block."""
    return False


@WORKER_TABLE.policy("mirror")
@CONNECTOR_TABLE.policy("mirror")
def mirror(kind: str) -> bool:
    return True


DUMMY_SLOT = Decision("dummy_slot", (), whole_number(-1), "skip-marker")
"""The slot of the pool to which a dummy token is mapped. The store kernel skips -1."""


@DUMMY_SLOT.policy("zero")
def zero() -> int:
    """What a fresh buffer holds."""
    return NULL_BLOCK


@DUMMY_SLOT.policy("skip-marker")
def skip_marker() -> int:
    return -1
