"""These dataclasses declare the keys of a recorded step.

`kvsan explain` prints their docstrings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from sim.config.limits import MAX_BLOCKS, MAX_GROUPS, MAX_STEP, Count, Drafts, Size
from sim.config.requests import RequestSpec
from sim.config.rules import BadValue

Block = Annotated[int, Meta(ge=0, le=MAX_BLOCKS)]
GroupIndex = Annotated[int, Meta(ge=0, le=MAX_GROUPS)]
Copy = Annotated[tuple[Block, Block], Meta(description="[source, destination]")]
Checkpoint = Annotated[
    tuple[str, GroupIndex, Count, Block], Meta(description="[id, group, tokens, block]")
]
Change = Annotated[
    tuple[str, GroupIndex, Count, list[Block]], Meta(description="[id, group, column, blocks]")
]


@dataclass(frozen=True, kw_only=True)
class RecordedRow:
    id: str
    """The row is this request's."""
    tokens: Size
    """It has so many tokens, drafts included."""
    computed: Count
    """So many tokens precede it, a prefix hit included.

    Under async scheduling it also counts every draft of the row in flight.
    """
    drafts: Drafts = 0
    """So many of its tokens are drafts."""
    admitted: bool = False
    """The request joins the running ones, new or after a preemption."""
    samples: bool = True
    """It is false for a chunk of a prefill that is not the last."""
    accepted: Drafts | None = None
    """The model accepts so many drafts. A wrong rollback shows only if this is given.

    By default it follows the request's `accept` or `config.speculative.accept`, or else is taken
    from `emitted`, the request's next rows or its length. If none tells, the audit is `unchecked`.
    """

    def __post_init__(self) -> None:
        if self.drafts >= self.tokens:
            raise BadValue(f"must be fewer than the row's {self.tokens} tokens", "drafts")
        if (self.accepted or 0) > self.drafts:
            raise BadValue(f"is more than the row's {self.drafts} drafts", "accepted")


@dataclass(frozen=True, kw_only=True)
class RecordedStall:
    id: str
    """This is the request."""
    reason: str
    """It says why."""


@dataclass(frozen=True, kw_only=True)
class RecordedStep:
    """A step's keys take effect in a fixed order.

    That is `aborted`, `preempted`, `tables`, `zero`, `copies`, `scheduled`, `checkpoints`,
    `emitted`, `finished`, `stalled` and the free queue. Under async scheduling, `emitted` and
    `finished` belong to the batch of the step before.
    """

    step: Annotated[int, Meta(ge=0, le=2 * MAX_STEP)]
    """It counts up by one. Steps in which no request runs may be left out."""
    requests: tuple[RequestSpec, ...] = ()
    """In JSON Lines, these requests arrive in the step. They have the keys of a scenario's."""
    aborted: tuple[str, ...] = ()
    """These requests are aborted, and their tables are released."""
    scheduled: tuple[RecordedRow, ...] = ()
    """These are the rows of the batch, in order."""
    tables: dict[str, tuple[list[Block], ...]] | None = None
    """Each running request has a list of blocks for each group, after this step's allocations.

    Attention keeps position `p` in column `p // block_size`, so a window's table starts with null
    blocks and never shifts. A ring's table is one block. For one Mamba slot for each request, give
    mode none and no `block_size`: the table is then that slot and one more for each draft.
    """
    changes: tuple[Change, ...] = ()
    """In place of `tables`, each `[id, group, column, blocks]` puts blocks into a table.

    A 0 releases an entry, and an admitted request starts with empty tables.
    """
    zero: list[Block] | None = None
    """These blocks are zeroed before the batch runs."""
    copies: tuple[Copy, ...] = ()
    """Each `[source, destination]` is copied after that.

    Mamba's copies of boundary states are implied. A copy onto a block that stays in the free queue
    is bad input. An audit cannot tell who owns a destination that is in no table.
    """
    checkpoints: tuple[Checkpoint, ...] = ()
    """For each `[id, group, tokens, block]`, a row also stores its Mamba state after `tokens`.

    The block need not be in the request's table.
    """
    preempted: tuple[str, ...] = ()
    """These requests are preempted, and their tables are released."""
    emitted: dict[str, Count] | None = None
    """Each request keeps so many output tokens. If it is given, it must agree with the rows."""
    finished: tuple[str, ...] = ()
    """These requests end on this step's output, and their tables are released."""
    stalled: RecordedStall | None = None
    """The engine gives a request up, which is a `stall` finding."""
    num_free: Block | None = None
    """So many blocks can be handed out afterwards, cached ones included.

    With this or `free_queue`, leaks and double frees are checked. A block may be neither free nor
    in a table only while it is copied, or while a batch that can touch it is in flight.
    """
    free_queue: list[Block] | None = None
    """These are those blocks, the next one first.

    `--record` lists them for pools of up to 1,024.
    """

    def __post_init__(self) -> None:
        if self.tables is not None and self.changes:
            raise BadValue("cannot be combined with tables; keep one of them", "changes")

    def named_blocks(self) -> Iterator[tuple[str, Sequence[int]]]:
        """Yield every list of blocks, with the key that has it."""
        yield from (("changes", blocks) for *_, blocks in self.changes)
        for tables in (self.tables or {}).values():
            yield from (("tables", table) for table in tables)
        yield "checkpoints", [block for *_, block in self.checkpoints]
        yield "zero", self.zero or ()
        yield from (("copies", pair) for pair in self.copies)
        yield "free_queue", self.free_queue or ()
