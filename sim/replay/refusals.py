"""A launcher checks an address on the host. These checks refuse one event, and spoil no batch."""

from kvsan_kernels.cache import LaunchRefused
from sim.caches.groups import Group
from sim.trace.events import Allocate, Copy, Event, Pool, Read, Write, Zero
from sim.trace.slots import addressed, loaded_blocks


def require_table(read: Read, group: Group) -> None:
    """Refuse a read whose blocks cannot serve the length that its kernel is told."""
    if group.is_attention:
        queries = read.stop - read.start
        if not queries <= read.length <= addressed(read, group).stop:
            what = f"{queries:,} queries on {read.length:,} positions"
            raise LaunchRefused(f"a table of {len(read.blocks)} blocks cannot serve {what}")
    elif read.length and group.needed(read.start, read.stop) and not loaded_blocks(read, group):
        raise LaunchRefused(f"the {group.kind} group has no block for the row")


def refusal_of(event: Event, pool: Pool) -> str | None:
    """Say why an event without an output is refused, if it is."""
    when = f"at step {event.step} is refused"
    if isinstance(event, Write) and addressed(event, pool.groups[event.group]).stop < event.stop:
        return f"{event.request.id}'s write {when}: position {event.stop - 1:,} has no slot"
    if isinstance(event, Allocate):
        columns, width = event.column + len(event.blocks), pool.groups[event.group].table_width
        if columns > width > 0:
            why = f"{columns} columns do not fit a table of {width}"
            return f"{event.request.id}'s table {when}: {why}"
    if isinstance(event, Copy) and len(event.sources) != len(event.destinations):
        what = f"{event.request.id}'s transfer" if event.request else "the copy"
        why = f"{len(event.sources)} source pages do not pair with {len(event.destinations)}"
        return f"{what} {when}: {why}"
    if isinstance(event, Zero) and event.reach > 1 and pool.num_blocks - 1 in event.blocks:
        return f"the zeroing {when}: it runs past the end of the pool"
    return None
