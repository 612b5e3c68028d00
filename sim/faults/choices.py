"""These design choices have policies of one line each.

They are not named faults, because an engine can run soundly under more than one of their policies,
or because vLLM runs under one that is not sound.
"""

from collections.abc import Callable

from sim.trace.events import COPY

PreemptedKeys = Callable[[int, int], int]
"""How many tokens of a preempted request stay in the prefix cache?

Blocks get their keys when a row is scheduled. Under the priority policy the victim may already have
a row of `scheduled` tokens in this step's batch, and that row never runs.
"""
PREEMPTED_KEYS: dict[str, PreemptedKeys] = {
    "keep": lambda computed, scheduled: computed + scheduled,  # vLLM 0.26.0 to 0.35.0 do this.
    "drop-unwritten": lambda computed, scheduled: computed,
}

LoadZeroing = Callable[[str], bool]
"""Are the pages of a load on this channel zeroed, like any other new page?"""
LOAD_ZEROING: dict[str, LoadZeroing] = {
    "skip": lambda channel: False,  # vLLM 0.33.0 does this, as the load overwrites them anyway.
    "like-any-page": lambda channel: True,
}

LoadOrder = Callable[[str], bool]
"""Does a load on this channel wait for all the work that the compute stream has queued?

A copy stream can wait for an event on the GPU. A network card cannot, so the worker would have to
drain the GPU first, and give up the overlap.
"""
LOAD_ORDER: dict[str, LoadOrder] = {
    "never": lambda channel: False,
    "copies-wait": lambda channel: channel == COPY,
    "always": lambda channel: True,
}

ReleaseInFlight = Callable[[bool, bool], bool]
"""Do the blocks of a request that ends wait for its step in flight? `asked` is defer_block_free.

Reuse by the compute stream alone is safe, since it queues behind that step.
"""
RELEASE_IN_FLIGHT: dict[str, ReleaseInFlight] = {
    "as-asked": lambda asked, transfers: asked,
    "wait-with-transfers": lambda asked, transfers: asked or transfers,  # vLLM 0.33.0 does this.
}

WorkerTable = Callable[[str], bool]
"""Does the worker's copy of a block table learn that a column was vacated, in a group of this kind?

vLLM sends its worker only new blocks, so a vacated column keeps its old block.
"""
WORKER_TABLE: dict[str, WorkerTable] = {
    "append-only": lambda kind: False,
    "mirror": lambda kind: True,
}

Capacity = Callable[[int], int | None]
"""With how many blocks does start-up compare the needs of a request of max_model_len?

None skips the check, so that a small pool can be tried without setting max_model_len.
"""
CAPACITY: dict[str, Capacity] = {
    "unchecked": lambda num_blocks: None,
    "all-blocks": lambda num_blocks: num_blocks,
    "usable-blocks": lambda num_blocks: num_blocks - 1,
}

PageSizing = Callable[[str, int, int], int]
"""How many bytes apart are the blocks of a group that needs `own`, if another needs `largest`?

Without padding, the block sizes must make the pages equal. Scaling gives smaller pages more tokens,
which leaves a Mamba state as large as it was.
"""
PAGE_SIZING: dict[str, PageSizing] = {
    "unpadded": lambda kind, own, largest: own,
    "scale-block-size": lambda kind, own, largest: own if kind == "mamba" else largest,
    "pad": lambda kind, own, largest: largest,
}
