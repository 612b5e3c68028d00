"""These dataclasses declare the keys of one recorded step. docs/recordings.md explains them."""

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
    tokens: Size
    computed: Count
    drafts: Drafts = 0
    admitted: bool = False
    samples: bool = True
    accepted: Drafts | None = None

    def __post_init__(self) -> None:
        if self.drafts >= self.tokens:
            raise BadValue(f"must be fewer than the row's {self.tokens} tokens", "drafts")
        if (self.accepted or 0) > self.drafts:
            raise BadValue(f"is more than the row's {self.drafts} drafts", "accepted")


@dataclass(frozen=True, kw_only=True)
class RecordedStall:
    id: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class RecordedStep:
    step: Annotated[int, Meta(ge=0, le=2 * MAX_STEP)]
    requests: tuple[RequestSpec, ...] = ()
    aborted: tuple[str, ...] = ()
    scheduled: tuple[RecordedRow, ...] = ()
    tables: dict[str, tuple[list[Block], ...]] | None = None
    changes: tuple[Change, ...] = ()
    zero: list[Block] | None = None
    copies: tuple[Copy, ...] = ()
    checkpoints: tuple[Checkpoint, ...] = ()
    preempted: tuple[str, ...] = ()
    emitted: dict[str, Count] | None = None
    finished: tuple[str, ...] = ()
    stalled: RecordedStall | None = None
    num_free: Block | None = None
    free_queue: list[Block] | None = None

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
