"""The faults that the cross-check sees in the Ops for itself, without the sanitizer.

A right output says nothing about a finding: the fault may be harmless so far, or not be there.
This evidence tells the two apart.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sim.findings import Finding
from sim.replay.excuses import excuse
from sim.replay.journal import Journal
from sim.replay.leftovers import Leftovers
from sim.replay.needed import NeededSlots
from sim.replay.orders import Meeting
from sim.replay.owners import Owners
from sim.replay.pending import Pending
from sim.replay.script import needed_blocks
from sim.trace.ops import DEVICE, Op, Read, Release, StateRead, StateWrite, Take, Write, name_of


class ReadFaults(NamedTuple):
    """This is what the journal shows to be wrong with one read."""

    kinds: frozenset[str] = frozenset()
    """These are the kinds of finding that it bears out."""
    caches: frozenset[int] = frozenset()
    """These are the places of the group's caches whose format or scale is at fault."""
    excuse: str | None = None
    """It says why the output may be right although the read meets the wrong slots."""


class Evidence:
    def __init__(self, journal: Journal, num_blocks: Mapping[str, int]) -> None:
        self._journal = journal
        pools = journal.pools
        self._owners = {name: Owners(pools[name].groups, num_blocks[name]) for name in pools}
        self._needed = {name: NeededSlots(journal, name) for name in pools}
        self._leftovers = {name: Leftovers(journal, name) for name in pools}
        self._pending = Pending(pools) if len(pools) > 1 else None
        self.disagreement: str | None = None
        """This is the first Op on which the evidence and the sanitizer differ."""
        self.hazard: str | None = None
        """This is the first fault outside a read that both of them see."""
        self._wrongly_free: set[tuple[str, str, int]] = set()
        """Each entry is a kind of finding, a pool, and a block that was free too early."""

    def weigh(self, op: Op, pool: str, predicted: str | None) -> None:
        """Set the sanitizer's word on any Op but a read against the block tables."""
        hazards = self._owners[pool].follow(op)
        if isinstance(op, Release) and op.cause != "window":
            self._needed[pool].forget(op.request, op.group)
        if predicted and predicted in hazards:
            self.hazard = self.hazard or f"at step {op.step}, {hazards[predicted]}"
        elif predicted:
            what = f"the {type(op).__name__} at step {op.step}"
            self.differ(f"{what} is a {predicted}, but the block tables show no such fault")
        elif hazards and isinstance(op, Write | StateWrite | Take):
            # The harm of a stray zeroing, copy or transfer shows in a read or a refused launch.
            self.differ(f"with no finding, {next(iter(hazards.values()))} at step {op.step}")

    def weigh_order(self, op: Op, pool: str, predicted: Meeting | None) -> bool:
        """Return whether the sanitizer reports a race here, and nothing does order the two."""
        meetings = self._pending.issue(op, pool) if self._pending else []
        if predicted and predicted not in meetings:
            self.differ(f"{_sides(predicted)} are a race, but are ordered or do not conflict")
        elif meetings and not predicted:
            self.differ(f"with no finding, nothing orders {_sides(meetings[0])}")
        return predicted in meetings

    def of_read(self, read: Read | StateRead, pool: str) -> ReadFaults:
        group = self._journal.pools[pool].groups[read.group]
        contents, kinds, why = self._needed[pool].look(read), set(), None
        unheld = self._owners[pool].not_held(read, needed_blocks(read, group))
        if contents.wrong or contents.across_a_salt or unheld:
            kinds |= {"wrong-read", "ring-overwrite"}
            why = excuse(read, pool, self._journal, contents, unheld)
        if contents.miscoded:
            kinds |= {"bad-scale", "dtype-mismatch"}
        if isinstance(read, Read) and group.is_attention and self._leftovers[pool].may_poison(read):
            kinds.add("stale-page")
        return ReadFaults(frozenset(kinds), contents.miscoded, why)

    def note_free_queue(self, pool: str, step: int, blocks: Sequence[int], in_flight: bool) -> None:
        """`in_flight` says that the step's batch has not ended."""
        owners = self._owners[pool]
        for block in blocks:
            if owners.is_held(block):
                self._wrongly_free.add(("pool-accounting", pool, block))
            elif in_flight and owners.last_written.get(block) == step:
                self._wrongly_free.add(("race", pool, block))

    def was_wrongly_free(self, finding: Finding) -> bool:
        return (finding.kind, finding.pool or DEVICE, finding.block) in self._wrongly_free

    def differ(self, why: str) -> None:
        self.disagreement = self.disagreement or why


def _sides(meeting: Meeting) -> str:
    return f"{name_of(meeting.earlier)} and {name_of(meeting.later)} in block {meeting.block}"
