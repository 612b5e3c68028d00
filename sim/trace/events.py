"""The events of a run. They are all that the sanitizer, the cross-check and the page see.

An event is an immutable value. It says where an engine read and wrote. What had to be there
follows from the request and the kind of cache.
"""

import re
from enum import StrEnum

from msgspec import Struct

from sim.caches.codecs import Codecs
from sim.caches.groups import Blocks, Group
from sim.trace.request import PLAIN, Identity, Request

DEVICE, PREFILL, HOST = "device", "prefill", "host"
"""These name the pools of a scenario: the server's own, its prefill node's, and host memory."""
COMPUTE, COPY, NETWORK = "compute", "copy", "network"
"""These name the streams of a scenario. Each load over the network has its own, "network 7"."""
SCHEDULER = "scheduler"
"""This stream issues all work, so whatever it has waited for precedes every later event."""

NO_COLUMN = -1
"""It is the column of a block that a request holds outside its table."""
PADDING = -1
"""It stands for a source page of a Copy whose destination is filled with zeros."""
UNKNOWN_TOKEN = -1


class Tier(StrEnum):
    DEVICE = "device"
    HOST = "host"
    REMOTE = "remote"


class Pool(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A pool is `num_blocks` equal pages, of which the first is the null block."""

    name: str
    num_blocks: int
    groups: tuple[Group, ...]
    tier: Tier = Tier.DEVICE
    rank: int = 0
    stream: str = COMPUTE
    """The model's forward pass runs on this stream."""
    tiles: tuple[int, ...] = ()
    """Each group's kernel loads so many slots at a time. It is empty if no kernel runs here."""
    max_num_seqs: int = 0
    max_num_batched_tokens: int = 0
    """The worker sized its arrays by these two limits, unless they are 0."""
    cached_are_free: bool = False
    """A block that only the prefix cache holds lies in the free queue, as in vLLM."""
    defers_frees: bool = False
    """The engine promises to free no block that a step in flight writes."""


class Sourced(Struct, frozen=True, gc=False, kw_only=True, forbid_unknown_fields=True):
    source: str | None = None
    """This place in the engine made the event's address, as "file:line in function"."""


class Event(Sourced, frozen=True):
    step: int
    pool: str


class Start(Event, frozen=True):
    """This event comes first. Its `pool` is the server's own."""

    pools: tuple[Pool, ...]
    concurrent: bool = False
    """Several streams touch memory."""


class RequestEvent(Event, frozen=True):
    request: Request


class Arrive(RequestEvent, frozen=True):
    """A request joins the waiting queue."""


class Admit(RequestEvent, frozen=True):
    """A request gets its block tables."""

    hit: int = 0
    """So many of its tokens are found in the prefix cache."""
    loading: int = 0
    """So many more are loaded from another pool before it runs."""


class Preempt(RequestEvent, frozen=True):
    """A request goes back to the waiting queue."""

    load_failed: bool = False


class Cause(StrEnum):
    """It says why a request ends, or why blocks leave its table."""

    FINISHED = "finished"
    ABORTED = "aborted"
    PREEMPTED = "preempted"
    FAILED = "failed"
    """Its load has failed."""
    WINDOW = "window"
    """The request runs on, and no longer needs these blocks."""
    CHECKPOINT = "checkpoint"
    """The block was held only to store a Mamba state for the prefix cache."""
    REPLACED = "replaced"
    """The request runs on with other blocks in these columns, such as the prefix cache's copy."""

    @property
    def is_final(self) -> bool:
        """Say whether the request gives up its whole table."""
        return self not in (Cause.WINDOW, Cause.CHECKPOINT, Cause.REPLACED)


class Finish(RequestEvent, frozen=True):
    """A request leaves the engine."""

    cause: Cause = Cause.FINISHED


class Stall(RequestEvent, frozen=True):
    """The engine gives up a request that can never finish."""

    reason: str


class Crash(Event, frozen=True):
    """The engine raised an exception at its `source`, or a kernel followed a wild pointer."""

    message: str


class Row(RequestEvent, frozen=True):
    """The batch computes a request's positions `start` to `stop`. Its accesses follow."""

    start: int
    stop: int
    drafts: int = 0
    accepted: int = 0
    samples: bool = True
    """It is false for a chunk of a prefill that is not the last."""


class Input(RequestEvent, frozen=True):
    """This is what the model is given in the place of a request's position `start`.

    An engine may tell of any token of a row, and must tell of the first that is not the request's.
    """

    start: int
    position: int
    token: int
    """It is `UNKNOWN_TOKEN` for an id or an embedding that the engine cannot name."""
    identity: Identity = PLAIN
    """The token is computed with this adapter and these weights, and from this item of media."""


class TableEdit(RequestEvent, frozen=True):
    """These blocks stand in a request's block table from `column` on."""

    group: int
    column: int
    blocks: Blocks


class Allocate(TableEdit, frozen=True):
    """Blocks enter a table, to be written, or as a prefix hit only to be read."""

    hit: bool = False


class Free(TableEdit, frozen=True):
    """Blocks leave a table."""

    cause: Cause = Cause.FINISHED


class Cache(Event, frozen=True):
    """The prefix cache becomes an owner of these blocks."""

    blocks: Blocks


class Evict(Event, frozen=True):
    """The prefix cache gives up these blocks."""

    blocks: Blocks


class FreeQueue(Event, frozen=True):
    """The engine states its free blocks, or only how many there are."""

    blocks: Blocks | None = None
    count: int | None = None
    in_flight: bool = False
    """The batch of this step has not ended."""
    drained: bool = False
    """No request, batch or transfer is left, so nothing may hold a block back."""


class FreeQueueEnds(Event, frozen=True):
    """This shows the two ends of the free queue to a reader. Nothing is judged by it."""

    head: Blocks
    tail: Blocks
    count: int


class EndStep(Event, frozen=True):
    """This closes a step. Its counts include the rows that a later DecodeRun will tell of."""

    time_us: int = 0
    rows: int = 0
    tokens: int = 0
    blocks_in_use: int = 0


class Work(Event, frozen=True):
    """Work on one stream happens in order. Only a Wait orders two streams."""

    stream: str


class Record(Work, frozen=True):
    """It marks a point on a stream, as a CUDA event does."""

    marker: int | str


class Wait(Work, frozen=True):
    """Later work on this stream follows all that came before the marker's latest Record."""

    marker: int | str


class Zero(Work, frozen=True):
    blocks: Blocks
    reach: float = 1.0
    """So many pages are cleared from the start of each block. Above 1, it runs into the next."""


class Copy(Work, frozen=True):
    """Pages of `source_pool` are copied into `pool`, which may be the same.

    With a `unit`, the pages have so many of the group's slots, and each pool numbers them through:
    a block of `n` such pages has those from `block * n` on. Without one, they are whole blocks.
    """

    source_pool: str
    sources: Blocks
    destinations: Blocks
    unit: int = 0
    group: int = 0
    request: Request | None = None
    start: int = 0
    stop: int = 0
    """The copy is meant to move these positions of the request."""
    failed: bool = False
    """It ends with an error, and has moved nothing."""

    @property
    def is_transfer(self) -> bool:
        return self.source_pool != self.pool


class Transfer(Work, frozen=True):
    """A connector begins to move bytes between these blocks and a place outside the pool.

    It only has to be ordered with other work. A Load says what has arrived, once it has.
    """

    reads: Blocks = ()
    writes: Blocks = ()
    failed: bool = False
    """It will end with an error."""
    slots: tuple[int, int] | None = None
    """Of each block it needs only the slots from the first to before the second of these."""
    group: int = 0
    """The slots are those of this group's layout."""


class Content(Struct, frozen=True, forbid_unknown_fields=True):
    """So many slots from `slot` on hold what `request` computed from `position` on."""

    slot: int
    count: int
    request: Request | None = None
    """Without one, they hold bytes that are no position's whole keys and values, or state."""
    position: int = 0
    rejected: bool = False
    """These are drafts that the model rejected."""


class Load(Work, frozen=True):
    """The bytes of a block have changed, by other means than a Write, a Zero or a Copy.

    Read in the layout of `group`, it now holds `contents`, and zeros in all other slots.
    """

    group: int
    block: int
    contents: tuple[Content, ...]


class Tree(Struct, frozen=True, forbid_unknown_fields=True):
    """The drafts at the end of a row form a tree. Each takes one slot, in this order."""

    parents: tuple[int, ...]
    """Each draft follows the earlier draft of this number, or with -1 the last real token."""
    accepted: tuple[int, ...] = ()
    """These drafts, from the root down, are the request's next tokens."""

    def path(self, node: int) -> list[int]:
        """Return a draft's ancestors from the root down, and then the draft itself."""
        path = []
        while node >= 0:
            path.append(node)
            node = self.parents[node]
        return path[::-1]


class Access(Work, frozen=True):
    """The row from `start` to `stop` meets one group's cache.

    Position `base` lies in the first slot of `blocks`, and later positions follow it from slot to
    slot and from block to block. A Mamba state fills a block, and stands for its last position.
    """

    request: Request
    group: int
    start: int
    stop: int
    rejected_from: int
    """The positions from here on are drafts that the model rejects, or the nodes of a tree."""
    base: int
    blocks: Blocks
    codecs: Codecs
    """An attention group's layers store or load with these. Other groups have none."""


class Write(Access, frozen=True):
    """The row's keys and values are stored, or its Mamba states from `base` on."""

    unit: int = 0
    """If it is set, `blocks` counts in pages of so many slots, as a Copy does."""
    tree: Tree | None = None


class Garbage(Access, frozen=True):
    """Before any request is served, these blocks are filled with the junk of a dummy request."""


class Read(Access, frozen=True):
    """The row attends, loads its Mamba state, or compresses keys from its ring."""

    length: int
    """The kernel is told that the cache holds so many positions. At 0 it loads no state."""
    tile: int = 1
    """The kernel loads every aligned run of this many slots that holds a needed one."""
    unit: int = 0
    """If it is set, `blocks` counts in pages of so many slots, as a Copy does."""
    tree: Tree | None = None
    mask: tuple[tuple[int, ...], ...] = ()
    """The kernel lets each draft of the tree attend to these drafts. Empty means its path."""
    window: int | None = None
    """The kernel is told to attend to so many positions, or with 0 to all. None is the group's."""


class DecodeRun(Work, frozen=True):
    """A request has a plain decode row in each of `rows` steps, from `step` on.

    It means exactly the events that `expand` in decode_run.py gives. It may be sent in a later
    step, as long as nothing has touched its slots in between.
    """

    request: Request
    start: int
    rows: int
    tables: tuple[Blocks | None, ...]
    """Each group has its block table, or None if another event tells of these rows in it."""
    codecs: tuple[Codecs, ...]
    """Each group stores and loads with these."""
    drafts: int = 0
    """Each row has so many."""
    accepted: tuple[int, ...] = ()
    """With drafts, it says how many of them each row keeps."""


NAMES: dict[type[Event], str] = {
    kind: re.sub("(?<=.)(?=[A-Z])", "_", kind.__name__).lower()
    for kind in (
        *(Arrive, Admit, Preempt, Finish, Stall, Crash, Row, Allocate, Free, Cache, Evict),
        *(FreeQueue, FreeQueueEnds, EndStep, Record, Wait, Zero, Copy, Write, Garbage, Read),
        *(DecodeRun, Input, Transfer, Load),
    )
}
"""A file calls the events that follow Start by these names, such as `free_queue`."""
