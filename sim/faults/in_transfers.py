"""These are the named faults of transfers between pools."""

from sim.faults.hooks import SOUND
from sim.faults.named import fault


@fault("destination-freed-in-transfer", SOUND.release_in_transfer, "hold-source")
def destination_freed_in_transfer(side: str) -> bool:
    """An aborted request's blocks return to the pool while a load still writes to them."""
    return side == "source"


@fault("source-freed-in-transfer", SOUND.release_in_transfer, "hold-destination")
def source_freed_in_transfer(side: str) -> bool:
    """The sender's blocks return to its pool while a load still reads them."""
    return side == "destination"


@fault("aborted-load-never-completes", SOUND.completions, "live-requests")
def aborted_load_never_completes(ended: bool) -> bool:
    """The end of a load is reported only if its request is still there."""
    return not ended


@fault("failed-load-counted", SOUND.load_status, "ignored")
def failed_load_counted(failed: bool) -> bool:
    """A load counts as computed whether or not it failed."""
    return True


@fault("load-cached-early", SOUND.load_keys, "when-taken")
def load_cached_early() -> bool:
    """A load's blocks enter the prefix cache when they are allocated, as those of a row do."""
    return True


@fault("connector-table-stale", SOUND.connector_table, "append-only")
def connector_table_stale(kind: str) -> bool:
    """The connector is sent only new blocks, so a vacated column keeps its old block."""
    return False


@fault("remote-pages-counted-locally", SOUND.remote_pages, "local-count")
def remote_pages_counted_locally(local: int, remote: int) -> int:
    """The receiver splits the sender's blocks into as many pages as its own have."""
    return local
