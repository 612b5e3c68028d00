"""The keys of one recorded step."""

from dataclasses import dataclass
from typing import Any

from sim.config.limits import MAX_BLOCKS, MAX_DRAFTS, MAX_GROUPS, MAX_STEP, MAX_TOKENS
from sim.config.requests import RequestSpec
from sim.config.rules import BadValue, Rule, array, boolean, integer, key, table, text, within

_count = integer(0, MAX_TOKENS)
_ids = array(text)


def _blocks(value: Any) -> list[int]:
    # Tables are most of a recording, so a sound list is checked without a call for each entry.
    if not (
        isinstance(value, list) and set(map(type, value)) <= {int} and min(value, default=0) >= 0
    ):
        return list(array(integer(0, MAX_BLOCKS))(value))
    return value


def _by_id(rule: Rule) -> Rule:
    def check(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise BadValue("expected an object with request ids as its keys")
        return {name: within(name, rule, entry) for name, entry in value.items()}

    return check


def _fixed(shape: str, *rules: Rule) -> Rule:
    def check(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list) or len(value) != len(rules):
            raise BadValue(f"expected {shape}")
        return tuple(within(index, rule, value[index]) for index, rule in enumerate(rules))

    return check


_block = integer(0, MAX_BLOCKS)
_copy = _fixed("[source, destination]", _block, _block)
_checkpoint = _fixed("[id, group, tokens, block]", text, integer(0, MAX_GROUPS), _count, _block)
_change = _fixed("[id, group, column, blocks]", text, integer(0, MAX_GROUPS), _count, _blocks)


@dataclass(frozen=True, kw_only=True)
class RecordedRow:
    id: str = key(text)
    tokens: int = key(integer(1, MAX_TOKENS))
    computed: int = key(_count)
    drafts: int = key(integer(0, MAX_DRAFTS), 0)
    admitted: bool = key(boolean, False)
    samples: bool = key(boolean, True)
    accepted: int | None = key(integer(0, MAX_DRAFTS), None)

    def __post_init__(self) -> None:
        if self.drafts >= self.tokens:
            raise BadValue(f"must be fewer than the row's {self.tokens} tokens", "drafts")
        if (self.accepted or 0) > self.drafts:
            raise BadValue(f"is more than the row's {self.drafts} drafts", "accepted")


@dataclass(frozen=True, kw_only=True)
class RecordedStall:
    id: str = key(text)
    reason: str = key(text)


@dataclass(frozen=True, kw_only=True)
class RecordedStep:
    step: int = key(integer(0, 2 * MAX_STEP))
    requests: tuple[RequestSpec, ...] = key(array(table(RequestSpec)), ())
    aborted: tuple[str, ...] = key(_ids, ())
    scheduled: tuple[RecordedRow, ...] = key(array(table(RecordedRow)), ())
    tables: dict[str, tuple[list[int], ...]] | None = key(_by_id(array(_blocks)), None)
    changes: tuple[tuple[str, int, int, list[int]], ...] = key(array(_change), ())
    zero: list[int] | None = key(_blocks, None)
    copies: tuple[tuple[int, int], ...] = key(array(_copy), ())
    checkpoints: tuple[tuple[str, int, int, int], ...] = key(array(_checkpoint), ())
    preempted: tuple[str, ...] = key(_ids, ())
    emitted: dict[str, int] | None = key(_by_id(_count), None)
    finished: tuple[str, ...] = key(_ids, ())
    stalled: RecordedStall | None = key(table(RecordedStall), None)
    num_free: int | None = key(_block, None)
    free_queue: list[int] | None = key(_blocks, None)

    def __post_init__(self) -> None:
        if self.tables is not None and self.changes:
            raise BadValue("cannot be combined with tables; keep one of them", "changes")
