"""What happens in a step, in sentences."""

from collections.abc import Iterator, Mapping, Sequence

from sim.caches.codecs import Codecs
from sim.caches.formats import FORMATS
from sim.caches.groups import Group
from sim.engines.step import Step
from sim.report.page.lanes import transfer_verb
from sim.report.page.takes import name_of
from sim.report.page.touches import closing, masked, moved, touches
from sim.sanitizer.reads import first_needed
from sim.search.runner import PoolView
from sim.trace.ops import (
    DEVICE,
    HOST,
    NO_STATE,
    SCHEDULER,
    Access,
    Copy,
    Litter,
    Op,
    Read,
    Release,
    StateRead,
    StateWrite,
    Take,
    Transfer,
    Write,
    Zero,
)

_LISTED = 6
_CAUSES = {
    "finished": "as it finishes",
    "preempted": "as it is preempted",
    "aborted": "as it is aborted",
    "failed": "as its load has failed",
    "checkpoint": "as a checkpoint for the prefix cache",
}
_PLACES = {DEVICE: "the device", HOST: "host memory"}

Sentence = tuple[str, str]
"""A verb, which the page shows as a tag, and the text."""


def group_names(groups: Sequence[Group]) -> list[str]:
    kinds = [group.kind.replace("_", " ") for group in groups]
    return [kind if kinds.count(kind) == 1 else f"{kind} {n}" for n, kind in enumerate(kinds)]


def decisions(step: Step) -> Iterator[tuple[str, Sentence]]:
    """What a step did to requests, apart from memory. Each comes with its request's id."""
    for verb, what, requests in (
        ("arrive", "arrives with a prompt of {0.prompt_length:,} tokens", step.arrived),
        ("abort", "is aborted", step.aborted),
        ("preempt", "is preempted, and must compute its tokens again", step.preempted),
    ):
        for request in requests:
            yield request.id, (verb, f"{name_of(request)} {what.format(request)}")
    if step.stalled:
        request, reason = step.stalled
        yield request.id, ("stall", f"{name_of(request)} can never finish: {reason}")


def narrate(op: Op, pool: str, pools: Mapping[str, PoolView]) -> Sentence | None:
    """None for an Op that does nothing to tell of."""
    groups = pools[pool].groups
    if isinstance(op, Zero):
        reach = "" if op.reach == 1 else f", for {op.reach:.3g} times a page's bytes"
        return (
            "zero",
            f"{_blocks(op.blocks)} {'is' if len(op.blocks) == 1 else 'are'} zeroed{reach}",
        )
    if isinstance(op, Copy):
        return "copy", f"block {op.source} is copied onto block {op.destination}"
    if isinstance(op, Litter):
        return "write", f"{op.request.id} leaves junk in every block"
    if op.channel == SCHEDULER:
        return _heard([one for one in op.waits_for if isinstance(one, Transfer)])
    if not isinstance(op, Take | Release | Access | Transfer):
        return None
    if isinstance(op, Access):
        sentence = _access(op, groups[op.group])
    elif isinstance(op, Transfer):
        sentence = _transfer(op, pools)
    else:
        sentence = _table_edit(op) if any(op.blocks) else None
    if sentence is None:
        return None
    where = f"{group_names(groups)[op.group]}: " if len(groups) > 1 else ""
    return sentence[0], f"{where}{name_of(op.request)} {sentence[1]}"


def _heard(ended: list[Transfer]) -> Sentence | None:
    ends = dict.fromkeys(
        f"{name_of(op.request)}'s {transfer_verb(op)} {'fail' if op.failed else 'end'}"
        for op in ended
    )
    return ("hear", f"the scheduler hears {', and '.join(ends)}") if ends else None


def _transfer(op: Transfer, pools: Mapping[str, PoolView]) -> Sentence:
    def place(pool: str) -> str:
        blocks = dict.fromkeys(touch.block for touch in moved(op, pool, pools[pool].groups))
        where = _PLACES.get(pool, f"the {pool} node")
        return f"{_blocks(list(blocks))} of {where}" if blocks else where

    verb = transfer_verb(op)
    route = f"from {place(op.source_pool)} to {place(op.destination_pool)}"
    waits = ", once compute has done all that is queued" if op.waits_for else ""
    return verb, f"starts to {verb} {span(op.start, op.stop)} {route}{waits}"


def _table_edit(op: Take | Release) -> Sentence:
    blocks = _blocks([block for block in op.blocks if block])
    if isinstance(op, Take):
        if op.hit:
            return "hit", f"finds {blocks} in the prefix cache"
        return "take", f"takes {blocks} from the free queue"
    if op.cause == "window":
        return "free", f"gives up {blocks} while it still runs"
    return "free", f"gives up {blocks} {_CAUSES.get(op.cause, f'({op.cause})')}"


def _access(op: Access, group: Group) -> Sentence | None:
    if isinstance(op, StateRead):
        if op.column == NO_STATE:
            return "read", "starts from a state of zeros"
        return "read", f"loads its state after {op.start} tokens{_place(op, group, 'from')}"
    if isinstance(op, StateWrite):
        lengths = span(op.stop - op.drafts, op.stop + 1)
        states = "states" if op.drafts else "state"
        return "write", f"stores its {states} after {lengths} tokens{_place(op, group, 'in')}"
    if isinstance(op, Write):
        what = f"writes {span(op.start, op.stop)}{_place(op, group, 'to')}{_codec(op.codecs)}"
        if op.rejected_from <= op.start:
            return "write", f"{what}, as its drafter's guesses"
        rejected = op.stop - op.rejected_from
        drafts = f"draft{'s' * (rejected > 1)} {span(op.rejected_from, op.stop)}"
        return "write", f"{what}; {drafts} will be rejected" if rejected > 0 else what
    if not isinstance(op, Read):
        return None
    if group.kind != "ring":
        needed = span(first_needed(group, op.start), op.stop)
        what = f"attends to {needed}{_place(op, group, 'in')}{_codec(op.codecs)}"
        more = sum(touch.high - touch.low for touch in masked(op, group))
        return "read", f"{what}, and loads {more} masked slot{'s' * (more > 1)}" if more else what
    members = closing(op, group)
    if not members or members.start == op.start:
        return None
    needs = f"needs {span(members.start, op.start)}{_place(op, group, 'from')}"
    return "read", f"closes the bundle {span(members.start, members.stop)}, and {needs}"


def _place(op: Access, group: Group, preposition: str) -> str:
    touched = list(touches(op, group))
    if not touched:
        return " past the end of its table"
    if group.kind == "ring":
        slots = [slot for touch in touched for slot in range(touch.low, touch.high)]
        return f" {preposition} {_listed('slot', slots)}"
    return f" {preposition} {_blocks([touch.block for touch in touched])}"


def _codec(codecs: Codecs) -> str:
    """Only a quantised cache has anything to tell."""
    if not any(FORMATS[codec.dtype].quantised for codec in codecs):
        return ""
    dtypes = " and ".join(dict.fromkeys(codec.dtype for codec in codecs))
    sources = dict.fromkeys(codec.source for codec in codecs if codec.source != "default")
    return f" as {dtypes}" + (f" under {' and '.join(sources)} scales" if sources else "")


def span(start: int, stop: int) -> str:
    return str(start) if stop - start == 1 else f"{start}\N{EN DASH}{stop - 1}"


def _blocks(blocks: list[int]) -> str:
    return "the null block" if blocks == [0] else _listed("block", blocks)


def _listed(noun: str, numbers: list[int]) -> str:
    more = f" and {len(numbers) - _LISTED:,} more" if len(numbers) > _LISTED + 1 else ""
    listed = ", ".join(map(str, numbers[:_LISTED] if more else numbers))
    return f"{noun}{'s' * (len(numbers) > 1)} {listed}{more}"
