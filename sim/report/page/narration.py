"""This module tells in sentences what happens in a step."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sim.caches.codecs import Codecs
from sim.caches.formats import FORMATS
from sim.caches.groups import NULL_BLOCK, Group, Mamba, Ring
from sim.report.page.touches import Touch, Verb, closing, is_transfer, mover, name_of, touches
from sim.report.page.watching import Action
from sim.sanitizer.story.words import loaded
from sim.trace import events
from sim.trace.events import Allocate, Cause, Copy, Free, Pool, Read, Work, Write
from sim.trace.names import place_of, stream_kind, transfer_verb
from sim.trace.slots import positions_of

_LISTED = 6
_CAUSES = {
    Cause.FINISHED: "as it finishes",
    Cause.PREEMPTED: "as it is preempted",
    Cause.ABORTED: "as it is aborted",
    Cause.FAILED: "as its load has failed",
    Cause.WINDOW: "while it still runs",
    Cause.CHECKPOINT: "as a checkpoint for the prefix cache",
    Cause.REPLACED: "in exchange for other blocks",
}


class Sentence(NamedTuple):
    verb: str
    """The page shows it as a tag before the text."""
    text: str


def group_names(groups: Sequence[Group]) -> list[str]:
    kinds = [group.kind.replace("_", " ") for group in groups]
    return [kind if kinds.count(kind) == 1 else f"{kind} {n}" for n, kind in enumerate(kinds)]


def decision(event: events.RequestEvent) -> Sentence | None:
    """Tell what the scheduler did to a request, apart from its memory."""
    name = name_of(event.request)
    if isinstance(event, events.Arrive):
        tokens = event.request.prompt_length
        return Sentence(Verb.ARRIVE, f"{name} arrives with a prompt of {tokens:,} tokens")
    if isinstance(event, events.Finish) and event.cause is Cause.ABORTED:
        return Sentence(Verb.ABORT, f"{name} is aborted")
    if isinstance(event, events.Preempt) and not event.load_failed:
        return Sentence(Verb.PREEMPT, f"{name} is preempted, and must compute its tokens again")
    if isinstance(event, events.Stall):
        return Sentence(Verb.STALL, f"{name} can never finish: {event.reason}")
    return None


def narrate(action: Action, pools: Mapping[str, Pool]) -> Sentence | None:
    """Tell what an event does to memory, if it does anything."""
    event, groups = action.event, pools[action.event.pool].groups
    if isinstance(event, events.Zero):
        reach = "" if event.reach == 1 else f", for {event.reach:.3g} times a page's bytes"
        return Sentence(Verb.ZERO, f"{_are(event.blocks)} zeroed{reach}")
    if isinstance(event, events.Garbage):
        return Sentence(Verb.WRITE, f"{name_of(event.request)} leaves junk in every block")
    if isinstance(event, events.DecodeRun):
        steps = span(event.step, event.step + event.rows)
        what = f"decodes from position {event.start} on, in steps {steps}"
        return Sentence(Verb.WRITE, f"{name_of(event.request)} {what}")
    if isinstance(event, events.Load):
        return Sentence(Verb.LAND, loaded(event, groups[event.group]).message)
    if isinstance(event, events.Transfer):
        return Sentence(transfer_verb(event, pools), _transfer(event) + _once(action))
    if isinstance(event, events.Input):
        token = (
            "an unknown token" if event.token == events.UNKNOWN_TOKEN else f"token {event.token}"
        )
        what = f"position {event.start} enters the model as {token} at position {event.position}"
        return Sentence(Verb.INPUT, f"{name_of(event.request)}'s {what}")
    if isinstance(event, Copy):
        sentence: Sentence | None = _copy(event, action, pools)
    elif isinstance(event, Read):
        sentence = _read(event, groups[event.group], list(touches(event, pools)))
    elif isinstance(event, Write):
        sentence = _write(event, groups[event.group], list(touches(event, pools)))
    elif isinstance(event, Allocate | Free):
        sentence = _table_edit(event) if any(event.blocks) else None
    else:
        return _heard(action.ended, pools)
    if sentence is None or event.request is None:
        return sentence
    where = f"{group_names(groups)[event.group]}: " if len(groups) > 1 else ""
    return sentence._replace(text=f"{where}{name_of(event.request)} {sentence.text}")


def _heard(ended: Iterable[Work], pools: Mapping[str, Pool]) -> Sentence | None:
    ends: dict[str, None] = {}
    for copy in filter(is_transfer, ended):
        whose = f"{name}'s" if (name := mover(copy)) else "a"
        ends[f"{whose} {transfer_verb(copy, pools)} {'fail' if copy.failed else 'end'}"] = None
    return Sentence(Verb.HEAR, f"the scheduler hears {', and '.join(ends)}") if ends else None


def _copy(copy: Copy, action: Action, pools: Mapping[str, Pool]) -> Sentence:
    both = list(touches(copy, pools))
    sources, targets = (_blocks_of(both, verb) for verb in (Verb.SEND, Verb.FILL))
    if not copy.is_transfer and copy.request:
        return Sentence(Verb.COPY, f"copies slots from {_blocks(sources)} to {_blocks(targets)}")
    if not copy.is_transfer:
        return Sentence(Verb.COPY, f"{_are(sources)} copied onto {_blocks(targets)}")

    def place(blocks: list[int], pool: str) -> str:
        return f"{_blocks(blocks)} of " * bool(blocks) + place_of(pools[pool])

    verb = transfer_verb(copy, pools)
    what = f"starts to {verb} {span(copy.start, copy.stop) if copy.stop else 'pages'}"
    what += f" from {place(sources, copy.source_pool)} to {place(targets, copy.pool)}"
    what += _once(action)
    return Sentence(verb, what if copy.request else f"the engine {what}")


def _transfer(transfer: events.Transfer) -> str:
    parts = (("load into", transfer.writes), ("store", transfer.reads))
    what = " and to ".join(f"{verb} {_blocks(blocks)}" for verb, blocks in parts if blocks)
    return f"a connector starts to {what or 'move no block'}"


def _once(action: Action) -> str:
    awaited = action.awaited
    return f", once {stream_kind(awaited.stream)} has done all that is queued" if awaited else ""


def _table_edit(edit: Allocate | Free) -> Sentence:
    blocks = _blocks([block for block in edit.blocks if block])
    if isinstance(edit, Free):
        return Sentence(Verb.FREE, f"gives up {blocks} {_CAUSES[edit.cause]}")
    if edit.hit:
        return Sentence(Verb.HIT, f"finds {blocks} in the prefix cache")
    return Sentence(Verb.ALLOCATE, f"takes {blocks} from the free queue")


def _write(write: Write, group: Group, touched: list[Touch]) -> Sentence:
    if isinstance(group, Mamba):
        stored = positions_of(write, group)
        what = f"state{'s' * (len(stored) > 1)} after {span(stored.start + 1, stored.stop + 1)}"
        return Sentence(Verb.WRITE, f"stores its {what} tokens{_place(touched, 'in')}")
    what = f"writes {span(write.start, write.stop)}{_place(touched, 'to')}"
    if touched and _needs_slots(touched, group):
        kept = sum(len(touch.run.slots) for touch in touched)
        is_lapped = isinstance(group, Ring) and kept < write.stop - write.start
        start = f"writes only the last {kept} of {span(write.start, write.stop)}: "
        what = (start if is_lapped else "writes ") + _slot_by_slot(touched, group, "to")
    what += _codec(write.codecs)
    if tree := write.tree:
        what += f"; {len(tree.accepted)} of a tree of {len(tree.parents)} drafts will be kept"
    elif write.rejected_from <= write.start:
        what += ", as its drafter's guesses"
    elif (rejected := write.stop - write.rejected_from) > 0:
        drafts = f"draft{'s' * (rejected > 1)} {span(write.rejected_from, write.stop)}"
        what += f"; {drafts} will be rejected"
    return Sentence(Verb.WRITE, what)


def _read(read: Read, group: Group, touched: list[Touch]) -> Sentence | None:
    needed = [touch for touch in touched if touch.verb is Verb.READ]
    if isinstance(group, Mamba):
        what = f"loads its state after {read.start} tokens{_place(needed, 'from')}"
        loads = read.length or read.blocks
        return Sentence(Verb.READ, what if loads else "starts from a state of zeros")
    if isinstance(group, Ring):
        members = closing(read, group)
        if not members or members.start == read.start:
            return None
        what = f"closes the bundle {span(members.start, members.stop)}, and needs "
        beyond = span(members.start, read.start) + _place(needed, "from")
        return Sentence(Verb.READ, what + (_slot_by_slot(needed, group, "from") or beyond))
    first = group.first_needed(read.start)
    what = f"attends to {span(first, read.length) if first < read.length else 'nothing'}"
    is_shifted = needed and _needs_slots(needed, group)
    what += f": {_slot_by_slot(needed, group, 'in')}" if is_shifted else _place(needed, "in")
    what += _codec(read.codecs)
    if more := sum(len(touch.run.slots) for touch in touched if touch.verb is Verb.MASKED):
        what += f", and loads {more} masked slot{'s' * (more > 1)}"
    return Sentence(Verb.READ, what)


def _place(touched: list[Touch], preposition: str) -> str:
    if not touched:
        return " past the end of its table"
    return f" {preposition} {_blocks(_blocks_of(touched, touched[0].verb))}"


def _needs_slots(touched: list[Touch], group: Group) -> bool:
    """Slots are named in a ring, and where they are not those that the positions suggest."""
    is_shifted = group.is_attention and any(one.run.base % group.block_size for one in touched)
    return is_shifted or isinstance(group, Ring)


def _slot_by_slot(touched: list[Touch], group: Group, preposition: str) -> str:
    """Pair each position with its slot. Many positions are paired run by run."""
    runs = [touch.run for touch in touched]
    if isinstance(group, Ring) and sum(len(run.slots) for run in runs) <= _LISTED:
        each = ((run, position) for run in runs for position in range(run.start, run.stop))
        runs = [run._replace(start=position, stop=position + 1) for run, position in each]
    pairs = [
        f"{span(run.start, run.stop)} {preposition} slot{'s' * (len(run.slots) > 1)} "
        + span(run.slots.start, run.slots.stop)
        + f" of {_blocks([run.block])}" * group.is_attention
        for run in runs[:_LISTED]
    ]
    return ", ".join(pairs) + ", and so on" * (len(runs) > _LISTED)


def _codec(codecs: Codecs) -> str:
    """Only a quantised cache has anything to tell."""
    if not any(FORMATS[codec.dtype].quantised for codec in codecs):
        return ""
    dtypes = " and ".join(dict.fromkeys(codec.dtype for codec in codecs))
    sources = dict.fromkeys(codec.source for codec in codecs if codec.source != "default")
    return f" as {dtypes}" + (f" under {' and '.join(sources)} scales" if sources else "")


def span(start: int, stop: int) -> str:
    return str(start) if stop - start == 1 else f"{start}\N{EN DASH}{stop - 1}"


def _blocks_of(touched: list[Touch], verb: Verb) -> list[int]:
    return list(dict.fromkeys(touch.run.block for touch in touched if touch.verb is verb))


def _are(blocks: Sequence[int]) -> str:
    return f"{_blocks(blocks)} {'is' if len(blocks) == 1 else 'are'}"


def _blocks(blocks: Sequence[int]) -> str:
    is_null = len(blocks) == 1 and blocks[0] == NULL_BLOCK
    return "the null block" if is_null else _listed("block", blocks)


def _listed(noun: str, numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - _LISTED:,} more" if len(numbers) > _LISTED + 1 else ""
    listed = ", ".join(map(str, numbers[:_LISTED] if more else numbers))
    return f"{noun}{'s' * (len(numbers) > 1)} {listed}{more}" if numbers else f"no {noun}"
