"""The evidence is what the cross-check sees in the events for itself, without the sanitizer.

A right output says nothing about a finding: the fault may be harmless so far, or not be there.
The evidence tells the two apart.
"""

from typing import NamedTuple

from sim.caches.groups import Ring
from sim.findings import FindingKind
from sim.replay.harmless import why_harmless
from sim.replay.journal import Journal
from sim.replay.leftovers import can_be_nan
from sim.replay.needed import NeededSlots
from sim.replay.outcome import Harmless
from sim.replay.owners import Owners
from sim.replay.pending import Meeting
from sim.trace.events import NAMES, Allocate, Event, Free, FreeQueue, Read, Write
from sim.trace.names import name_of
from sim.trace.slots import masked


class ReadFaults(NamedTuple):
    """This is what the journal shows to be wrong with one read."""

    kinds: dict[FindingKind, Harmless | None]
    """It bears out these kinds of finding. With each goes why the output may still be right."""
    caches: frozenset[int]
    """These are the places of the group's caches whose format or scale is at fault."""


class Evidence:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._owners = {name: Owners(pool) for name, pool in journal.pools.items()}
        self._needed = {name: NeededSlots(journal, name) for name in journal.pools}
        self.disagreement: str | None = None
        """It tells of the first event on which the evidence and the sanitizer differ."""
        self.hazard: str | None = None
        """It tells of the first fault outside a read that both of them see."""
        self.wrongly_free: set[tuple[str, str, int | None]] = set()
        """Each entry is a kind of finding, a pool, and a block that was free too early."""

    def weigh(self, event: Event, predicted: FindingKind | None) -> None:
        """Set the sanitizer's word on any event but a read against the block tables."""
        hazards = self._owners[event.pool].follow(event)
        if isinstance(event, Free) and event.cause.is_final:
            self._needed[event.pool].forget(event.request, event.group)
        elif isinstance(event, FreeQueue):
            self._note_free_queue(event)
        if predicted and predicted in hazards:
            self.hazard = self.hazard or f"at step {event.step}, {hazards[predicted]}"
        elif predicted:
            what = f"the {NAMES[type(event)]} event at step {event.step}"
            self.differ(f"{what} is a {predicted}, but the block tables show no such fault")
        elif hazards and isinstance(event, Write | Allocate | Free):
            # The harm of a stray zeroing or copy shows in a read or in a refused launch.
            self.differ(f"with no finding, {next(iter(hazards.values()))} at step {event.step}")

    def weigh_race(self, meetings: list[Meeting], predicted: Meeting | None) -> Meeting | None:
        """Return the meeting that the sanitizer calls a race, if nothing does order the two."""
        if predicted and predicted not in meetings:
            self.differ(f"{self._sides(predicted)} are a race, but are ordered or do not conflict")
        elif meetings and not predicted:
            self.differ(f"with no finding, nothing orders {self._sides(meetings[0])}")
        return next((meeting for meeting in meetings if meeting == predicted), None)

    def of_read(self, read: Read) -> ReadFaults:
        journal, kinds = self._journal, dict[FindingKind, Harmless | None]()
        group = journal.pools[read.pool].groups[read.group]
        contents = self._needed[read.pool].look(read)
        given_up = self._owners[read.pool].given_up(read)
        is_mistold = read.length != group.needed(read.start, read.stop).stop
        is_mistold &= not isinstance(group, Ring)  # A ring's kernel takes no length.
        if contents.wrong or contents.across_a_salt or given_up or is_mistold:
            why = why_harmless(read, journal, contents, given_up)
            kinds |= {FindingKind.WRONG_READ: why, FindingKind.RING_OVERWRITE: why}
        if contents.miscoded:
            kinds[FindingKind.BAD_SCALE] = Harmless.FITS_THE_SCALE
            kinds[FindingKind.DTYPE_MISMATCH] = None
        if group.is_attention and can_be_nan(journal, read, masked(read, group)):
            kinds[FindingKind.STALE_PAGE] = Harmless.STALE_BUT_FINITE
        return ReadFaults(kinds, contents.miscoded)

    def differ(self, why: str) -> None:
        self.disagreement = self.disagreement or why

    def _note_free_queue(self, queue: FreeQueue) -> None:
        owners = self._owners[queue.pool]
        for block in queue.blocks or ():
            if owners.is_held(block):
                self.wrongly_free.add((FindingKind.POOL_ACCOUNTING, queue.pool, block))
            elif queue.in_flight and owners.last_written.get(block) == queue.step:
                self.wrongly_free.add((FindingKind.RACE, queue.pool, block))

    def _sides(self, meeting: Meeting) -> str:
        earlier, later = (
            name_of(one, self._journal.pools) for one in (meeting.earlier, meeting.later)
        )
        return f"{earlier} and {later} in block {meeting.block}"
