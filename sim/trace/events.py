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
    """Lines call the pool by this name. The default is "device"."""
    num_blocks: int
    """It counts the null block too."""
    groups: tuple[Group, ...]
    """Lines name a group by its place in this list, from 0. Any group may take any block."""
    tier: Tier = Tier.DEVICE
    """The other node of a prefill and decode pair is remote."""
    rank: int = 0
    """The pool is that of this rank."""
    stream: str = COMPUTE
    """The model's forward pass runs on this stream.

    Streams are named across all pools, so each rank needs its own.
    """
    tiles: tuple[int, ...] = ()
    """Each group's kernel loads so many slots at a time, masked ones included.

    With 1 it loads only those that it needs. It is empty if no kernel runs here. In a file it
    defaults to each attention group's `kernel_block_size`, unless the tier is host.
    """
    max_num_seqs: int = 0
    """A batch with more rows is an index overflow, unless this is 0."""
    max_num_batched_tokens: int = 0
    """A batch with more tokens is an index overflow, unless this is 0."""
    cached_are_free: bool = False
    """A block that only the prefix cache holds lies in the free queue, as in vLLM."""
    defers_frees: bool = False
    """The engine promises to free no block that a step in flight writes."""


class Sourced(Struct, frozen=True, gc=False, kw_only=True, forbid_unknown_fields=True):
    source: str | None = None
    """This place in the engine made the event's address, as "file:line in function"."""


class Event(Sourced, frozen=True):
    step: int
    """This is the engine's step. In a file it defaults to the last line's, or else to 0."""
    pool: str
    """This is the name of the pool. In a file it defaults to the first."""


class Start(Event, frozen=True):
    """This event comes first. Its `pool` is the server's own."""

    pools: tuple[Pool, ...]
    concurrent: bool = False
    """Several streams touch memory."""


class RequestEvent(Event, frozen=True):
    request: Request
    """The event is about this request."""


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
    """It does so because its load has failed."""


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
    """It has finished, or was aborted."""


class Stall(RequestEvent, frozen=True):
    """The engine gives up a request that can never finish, which is a `stall` finding."""

    reason: str
    """It says why."""


class Crash(Event, frozen=True):
    """The engine raised an exception at its `source`, or a kernel followed a wild pointer."""

    message: str
    """This is the exception's message."""


class Row(RequestEvent, frozen=True):
    """The batch computes a request's positions `start` to `stop`. Its accesses follow."""

    start: int
    """This is the row's first position."""
    stop: int
    """The row ends before this position."""
    drafts: int = 0
    """So many of its last positions are drafts."""
    accepted: int = 0
    """The model accepts so many of them."""
    samples: bool = True
    """It is false for a chunk of a prefill that is not the last."""


class Input(RequestEvent, frozen=True):
    """This is what the model is given in the place of a request's position `start`.

    An engine may tell of any token of a row, and must tell of the first that is not the request's.
    Whatever differs is a wrong input, so a file has no rejected draft here, and has an output token
    only if it gives the request's output.
    """

    start: int
    """This is the request's position that is meant."""
    position: int
    """The model is told this position, by default `start`."""
    token: int
    """It is -1 for an id or an embedding that the engine cannot name."""
    identity: Identity = PLAIN
    """The token is computed with this `adapter`, these `weights` and these `media`.

    In a file it defaults to the request's.
    """


class TableEdit(RequestEvent, frozen=True):
    """These blocks stand in a request's block table from `column` on."""

    group: int
    """The table is that of this group, by default 0."""
    column: int
    """The blocks stand from this column on, or with -1 outside the table.

    In a file, new blocks are by default appended, and freed ones are looked up.
    """
    blocks: Blocks
    """These are the blocks. In a file, a `free` without them gives up the whole table."""


class Allocate(TableEdit, frozen=True):
    """Blocks enter a table, to be written, or as a prefix hit only to be read."""

    hit: bool = False
    """They are a prefix hit. Any other block must have no owner."""


class Free(TableEdit, frozen=True):
    """Blocks leave a table. Each group has an event of its own."""

    cause: Cause = Cause.FINISHED
    """With failed, the request's load has failed. With window or checkpoint, it runs on.

    It has then outgrown these consecutive columns, or held the block only to store a Mamba state
    for the prefix cache.
    """


class Cache(Event, frozen=True):
    """The prefix cache becomes an owner of these blocks."""

    blocks: Blocks
    """These are the blocks."""


class Evict(Event, frozen=True):
    """The prefix cache gives up these blocks, which must precede their next allocation."""

    blocks: Blocks
    """These are the blocks."""


class FreeQueue(Event, frozen=True):
    """The allocator states its free blocks, or only how many there are.

    A block that is neither free nor in a table has leaked, and so has one that a finished request
    still holds. Without this event, leaks are not checked.

    With a host or remote pool, or after a transfer, a transfer may hold a block back. A leak is
    then a finding only when `drained` or while no request holds a block, and a block that is
    missing from a file's last such line makes it `unchecked`.
    """

    blocks: Blocks | None = None
    """These blocks are free."""
    count: int | None = None
    """So many blocks are free."""
    in_flight: bool = False
    """The batch of this step has not ended, so the blocks that were freed in it may be missing."""
    drained: bool = False
    """No request, batch or transfer is left, so nothing may hold a block back."""
    freed_at: tuple[tuple[int, str], ...] = ()
    """Each pair has a block that was freed since the last such event, and the source of that."""


class FreeQueueEnds(Event, frozen=True):
    """This shows the two ends of the free queue to a reader. Nothing is judged by it."""

    head: Blocks
    """These blocks are handed out next."""
    tail: Blocks
    """These are handed out last."""
    count: int
    """The queue has so many."""


class EndStep(Event, frozen=True):
    """This closes a step, whose batch is held to the pool's limits.

    Its counts include the rows that a later decode run will tell of. A file has one for every step
    or for none. With none, steps are counted from their writes, which leaves out decode runs.
    """

    time_us: int = 0
    """This is the engine's clock, in microseconds."""
    rows: int = 0
    """The batch has so many rows."""
    tokens: int = 0
    """They have so many tokens."""
    blocks_in_use: int = 0
    """Requests hold so many blocks."""


class Work(Event, frozen=True):
    """Work on one stream happens in order. Only a Wait orders two streams."""

    stream: str
    """The work runs on this stream, in a file by default on the pool's.

    The stream "scheduler" is the host, and takes only record, wait and load. Once it has waited for
    a marker, all later work on every stream follows that marker.
    """


class Record(Work, frozen=True):
    """It marks a point on a stream, as a CUDA event does."""

    marker: int | str
    """This string or integer names the point."""


class Wait(Work, frozen=True):
    """Later work on this stream follows all that came before the marker's latest Record."""

    marker: int | str
    """If it has never been recorded, the stream waits for nothing."""


class Zero(Work, frozen=True):
    """Blocks are cleared."""

    blocks: Blocks
    """These are the blocks."""
    reach: float = 1.0
    """So many pages, from 0 to 2, are cleared from the start of each block."""


class Copy(Work, frozen=True):
    """Pages of `source_pool` are copied into `pool`, which may be the same.

    It serves for copy on write, Mamba states, compaction, offloading and transfers. Every source is
    read before any destination is written. Two pools need groups of the same kinds and layers.
    """

    source_pool: str
    """The sources lie in this pool, in a file by default in `pool`."""
    sources: Blocks
    """These pages are read. One of -1 gives zeros."""
    destinations: Blocks
    """Each source goes to the page in the same place of this list."""
    unit: int = 0
    """A page has so many of the group's slots, or with 0 is a whole block.

    A block of `n` such pages has those from `block * n` on. If two pools differ in block size, it
    must divide both.
    """
    group: int = 0
    """The slots are this group's."""
    request: Request | None = None
    """The destinations must be this request's own, or for a load in no other's table."""
    start: int = 0
    """The copy is meant to move the request's positions from here on. Only reports use it."""
    stop: int = 0
    """Those positions end before this one."""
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
    """It reads these blocks."""
    writes: Blocks = ()
    """It writes these blocks."""
    failed: bool = False
    """It will end with an error."""
    slots: tuple[int, int] | None = None
    """Of each block it needs only the slots from the first to before the second of these."""
    group: int = 0
    """The slots are those of this group's layout."""


class Content(Struct, frozen=True, forbid_unknown_fields=True):
    """So many slots from `slot` on hold what `request` computed from `position` on."""

    slot: int
    """This is the first slot. A Mamba state has slot 0."""
    count: int
    """There are so many slots, or 1 for a Mamba state."""
    request: Request | None = None
    """Without one, they hold finite junk, which is wrong if needed and harmless if masked."""
    position: int = 0
    """The first slot holds this position. For a Mamba state, it is the last one absorbed."""
    rejected: bool = False
    """These are drafts that the model rejected."""


class Load(Work, frozen=True):
    """Bytes have landed in a block, by other means than a write, a zeroing or a copy.

    It cannot race, needs no transfer before it, and is judged only by later reads.
    """

    group: int
    """The block is read in this group's layout and codecs. The default is group 0."""
    block: int
    """This is the block."""
    contents: tuple[Content, ...]
    """It now holds these, and zeros in all other slots."""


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
    """The row is this request's."""
    group: int
    """It meets this group's cache. The default is group 0."""
    start: int
    """This is the row's first position. For a read, the row is the queries."""
    stop: int
    """The row ends before this position. A cross_attention read may leave out both."""
    rejected_from: int
    """The positions from here on are drafts that the model rejects, or the nodes of a tree.

    A file may leave that to the step's `accept` line.
    """
    base: int
    """This position lies in the first slot of `blocks`. `blocks` says what the default is."""
    blocks: Blocks
    """Positions follow `base` from slot to slot and from block to block. A file may give `slots`.

    - Attention writes to its table from the column of `start` on, and reads its whole table, in
      which the columns that a window has dropped may be 0.
    - Mamba writes the state after `stop` tokens to one block. With `d` drafts it has `d + 1`
      blocks, for the states after `stop - d` to `stop` tokens. It reads one block, or at position 0
      none or a zeroed one.
    - A ring has its block once for each lap that the stored or needed positions touch. It stores
      the row's last `block_size` positions at most.
    """
    codecs: Codecs
    """An attention group's layers store or load with these. Other groups have none.

    A file gives the `id` of a `codecs` line, and by default they are what the group asks for.
    """


class Write(Access, frozen=True):
    """The row's keys and values are stored, or its Mamba states from `base` on.

    A row may have several writes, each with a part of it. Attention writes before it reads, and
    Mamba and ring groups read first.
    """

    unit: int = 0
    """If it is set, `blocks` counts in pages of so many slots, as in a copy."""
    tree: Tree | None = None
    """The row ends in a tree of drafts. A file may give `parents` and an `accept` line instead."""


class Garbage(Access, frozen=True):
    """Before any request is served, whole blocks are filled with the junk of a dummy request.

    The request need not own them, and its row may be from 0 to 1.
    """


class Read(Access, frozen=True):
    """The row attends, loads its Mamba state, or compresses keys from its ring."""

    length: int
    """The kernel is told that the cache holds so many positions. At 0 it loads no state.

    In a file it defaults to `stop`, for Mamba and rings to `start`, and with `slots` to their end.
    """
    tile: int = 1
    """The kernel loads every aligned run of this many slots that holds a needed one.

    In a file it defaults to the pool's `tiles`.
    """
    unit: int = 0
    """If it is set, `blocks` counts in pages of so many slots, as in a copy."""
    tree: Tree | None = None
    """The row ends in a tree of drafts. A file may give `parents` and an `accept` line instead."""
    mask: tuple[tuple[int, ...], ...] = ()
    """The kernel lets each draft of the tree attend to these drafts.

    They must be itself and its ancestors, which is also what an empty mask means.
    """
    window: int | None = None
    """The kernel is told to attend to so many positions, or with 0 to all that are listed.

    Without it, the kernel is taken to skip the positions before the group's window or chunk.
    """


class DecodeRun(Work, frozen=True):
    """A request has a plain decode row in each of `rows` steps, from `step` on.

    It means exactly those rows' writes and reads, at the addresses that the tables give. So it
    cannot show a wrong slot or length, and is only for rows whose addresses were compared.

    It must follow the allocation of every block that it writes. It may be sent in a later step, as
    long as nothing has touched or freed its slots. A file then gives `step` in the next line.
    """

    request: Request
    """The rows are this request's."""
    start: int
    """The first row begins at this position."""
    rows: int
    """There are so many rows."""
    tables: tuple[Blocks | None, ...]
    """Each group has its block table, or None if another event tells of these rows in it."""
    codecs: tuple[Codecs, ...]
    """Each group stores and loads with these. A file has an `id` for each, or leaves it out."""
    drafts: int = 0
    """Each row has so many drafts. Mamba groups cannot take any here."""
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
