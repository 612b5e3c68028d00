"""What findings, the cross-check and the page call the parts of an event."""

from collections.abc import Mapping

from sim.trace.events import Access, Copy, Event, Pool, Tier, Transfer, Zero


def name_of(event: Event, pools: Mapping[str, Pool]) -> str:
    """Return the words for one side of a race."""
    if isinstance(event, Access):
        return f"{event.request.id}'s row of step {event.step}"
    if isinstance(event, Transfer):
        verb = "transfer" if event.reads and event.writes else "load" if event.writes else "store"
        return f"the {verb} of step {event.step}"
    if isinstance(event, Copy) and event.is_transfer and event.request:
        return f"{event.request.id}'s {transfer_verb(event, pools)}"
    return f"the {'zeroing' if isinstance(event, Zero) else 'page copy'} of step {event.step}"


def transfer_verb(move: Copy | Transfer, pools: Mapping[str, Pool]) -> str:
    is_load = move.writes if isinstance(move, Transfer) else pools[move.pool].tier is Tier.DEVICE
    return "load" if is_load else "store"


def place_of(pool: Pool) -> str:
    if pool.tier is Tier.HOST:
        return "host memory"
    return f"the {pool.name} node" if pool.tier is Tier.REMOTE else f"the {pool.name}"


def stream_kind(stream: str) -> str:
    """Return a stream's name without what follows it to tell several apart, as in "network 7"."""
    return stream.partition(" ")[0]
