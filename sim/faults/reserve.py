"""What is set aside: lookahead slots, table columns, the longest request's blocks, a victim's."""

from sim.faults.decision import COUNT, YES_OR_NO, Answer, Decision, whole_number

LOOKAHEAD = Decision("lookahead", ("phase", "slots"), whole_number(0, 1024), "not-for-loads")
"""How many of the drafter's `slots` are allocated, for a "load", a "first" row or a "later" one."""


@LOOKAHEAD.policy("always")
def always(phase: str, slots: int) -> int:
    return slots


@LOOKAHEAD.policy("later-rows")
def later_rows(phase: str, slots: int) -> int:
    """Meant to spare loads, it spares every first allocation."""
    return slots if phase == "later" else 0


@LOOKAHEAD.policy("not-for-loads")
def not_for_loads(phase: str, slots: int) -> int:
    return 0 if phase == "load" else slots


TABLE_WIDTH = Decision("table_width", ("content", "scratch"), whole_number(1), "sum")
"""The columns of a worker's table, from the blocks of the longest request and of its drafts."""


@TABLE_WIDTH.policy("larger")
def larger(content: int, scratch: int) -> int:
    return max(content, 1 + scratch)


@TABLE_WIDTH.policy("sum")
def both(content: int, scratch: int) -> int:
    return content + scratch


_OPTIONAL = Answer(
    f"None, or {COUNT.description}", lambda count: count is None or COUNT.fits(count)
)

CAPACITY = Decision("capacity", ("num_blocks",), _OPTIONAL, "unchecked")
"""With how many blocks does start-up compare the needs of a request of max_model_len?"""


@CAPACITY.policy("unchecked")
def unchecked(num_blocks: int) -> None:
    """So that a small pool can be tried without setting max_model_len."""


@CAPACITY.policy("all-blocks")
def all_blocks(num_blocks: int) -> int:
    return num_blocks


@CAPACITY.policy("usable-blocks")
def usable_blocks(num_blocks: int) -> int:
    return num_blocks - 1


PREEMPTION = Decision("preemption", ("frees_now",), YES_OR_NO, "only-for-gain")
"""Is the next victim preempted? `frees_now` is false if its blocks wait for a step in flight."""


@PREEMPTION.policy("until-it-fits")
def until_it_fits(frees_now: bool) -> bool:
    return True


@PREEMPTION.policy("only-for-gain")
def only_for_gain(frees_now: bool) -> bool:
    """vLLM 0.33.0."""
    return frees_now
