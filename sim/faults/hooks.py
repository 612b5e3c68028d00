"""The built-in engine asks these hooks what to do. Each defaults to its sound answer."""

from collections.abc import Callable
from dataclasses import dataclass

from sim.caches.groups import Address, Blocks, Group
from sim.faults.block_sizing import BlockSizing, negotiate
from sim.faults.dtype_resolution import DtypeResolution, option
from sim.faults.ring_sizing import RingSizing, widen_capped
from sim.faults.scale_calibration import ScaleCalibration, per_layer
from sim.faults.state_protocol import Chunk, aligned
from sim.faults.zeroing import Zeroing, mixed_precision
from sim.trace.events import COPY


@dataclass(frozen=True, kw_only=True)
class Policies:
    """Each field is a hook that the engine calls, and its default is the sound mechanism.

    Plugins are given their arguments under the names that the default uses. Every hook needs a
    default of its own, because `@fault` recognises a hook by that function.
    """

    # These are design choices. The file that defines each default describes the alternatives.
    zeroing: Zeroing = mixed_precision
    """Is a page zeroed when the attention group `group` takes it, in a pool with these `groups`?

    Each has `kind`, `dtype`, `block_size`, `window`, `chunk`, `mla` and `layers`.
    """
    ring_sizing: RingSizing = widen_capped
    """How many slots does a ring get? `block_size` is attention's smallest, or None.

    The span is `ratio + drafts`, rounded up to a multiple of the ratio. A capacity that divides the
    block size leaves the granularity of prefix hits as it is.
    """
    block_sizing: BlockSizing = negotiate
    """Which block size does a group get, if `[kernel]` names a backend or its sizes?

    `asked` is the user's size or None, and `backend` has `name`, `block_sizes` and `any_multiple`.
    One Mamba state is as large as `state_tokens` tokens, which is 0 without Mamba.
    """
    dtype_resolution: DtypeResolution = option
    """In which format is a cache stored? The answer may also be a pair (written, read).

    `cache` has `asked`, `model_dtype`, `checkpoint`, `indexer`, `sparse`, `sparse_8bit` and
    `hardware_format`.
    """
    scale_calibration: ScaleCalibration = per_layer
    """Under `calculate_kv_scales`, does a layer calibrate now? `forward_pass` counts from 0.

    `layer` has `number`, `mla`, `calibrated` and `warming_up`.
    """

    # These are design choices too. decisions.py has their alternatives.
    preempted_keys: Callable[[int, int], int] = lambda computed, scheduled: computed
    """How many tokens of a preempted request stay in the prefix cache?

    Blocks get their keys when a row is scheduled. Under the priority policy the victim may already
    have a row of `scheduled` tokens in this step's batch, and that row never runs. vLLM lets those
    blocks keep their keys, which is the fault of the scenario `preempted-prefix-hit`.
    """
    load_zeroing: Callable[[str], bool] = lambda channel: False
    """Are the pages of a load zeroed, if `zeroing` says so? `channel` is "network" or "copy".

    vLLM 0.33.0 skips them, which is safe only if the load fills its last block to the end.
    """
    load_order: Callable[[str], bool] = lambda channel: channel == COPY
    """Does a load on this channel wait for all the work that the compute stream has queued?

    A copy stream can wait for an event on the GPU. A network card cannot, so the worker would have
    to drain the GPU first, and give up the overlap. So under copies-wait, only a copy does.
    """
    release_in_flight: Callable[[bool, bool], bool] = lambda asked, transfers: asked or transfers
    """Do the blocks of a request that ends wait for its step in flight?

    `asked` is defer_block_free, and as-asked goes by that alone. vLLM 0.33.0 also waits if there
    are `transfers`. Reuse by the compute stream alone is safe: it queues behind that step.
    """
    worker_table: Callable[[str], bool] = lambda kind: True
    """Does the worker's copy of a block table learn that a column was vacated?

    vLLM's is append-only, which matters only to a tile that reaches out of a window.
    """
    capacity: Callable[[int], int | None] = lambda num_blocks: None
    """With how many blocks does start-up compare the needs of a request of max_model_len?

    Its windows count in full. None skips the check, so that a small pool can be tried without
    setting max_model_len.
    """
    page_sizing: Callable[[str, int, int], int] = lambda kind, own, largest: largest
    """How many bytes apart are a group's blocks, if it needs `own` and another needs `largest`?

    Scaling the block size gives a small page more tokens, and leaves a Mamba state as it is.
    """

    # The scheduler calls these.
    window_count: Callable[[int, int], int] = lambda scheduled, in_flight: max(
        0, scheduled - in_flight
    )
    """From which token count does a window decide what it no longer needs?

    A row in flight still reads its window, and its drafts may be rejected.
    """
    cache_key: Callable[[str | None, str | None, int], object] = lambda adapter, salt, weights: (
        ("adapter", adapter),
        ("salt", salt),
        ("weights", weights),
    )
    """What enters the key of a request's first block, besides its tokens?

    It is a string, a number, None, or a tuple of those. Requests share blocks if it is equal.
    """
    media_key: Callable[[int], int] = lambda identifier: identifier
    """What stands in a cache key for the image or sound that has this hash?"""
    eagle_drop: Callable[[], bool] = lambda: True
    """EAGLE recomputes a hit's last block. Does a window match one more, to make up for it?"""
    hit_voters: Callable[[Group], bool] = lambda group: True
    """Must a hit be a multiple of the size of this group, which is not in the prefix cache?"""
    common_prefix: Callable[[int, int, bool], bool] = lambda references, requests, held_back: (
        references == requests and not held_back
    )
    """Do all the requests share a block that has this many references, as cascade attention needs?

    `held_back` says that a deferred free or a transfer holds references too.
    """
    lookahead: Callable[[str, int], int] = lambda phase, slots: 0 if phase == "load" else slots
    """How many of the drafter's slots are allocated for a "load", "first" or "later" row?"""
    preemption: Callable[[bool], bool] = lambda frees_now: frees_now
    """Is the next victim preempted? `frees_now` is false if its blocks wait for a running step."""
    state_chunks: Callable[[Chunk], int] = aligned
    """Where does a prefill row end in Mamba's align mode? An empty row waits for a later step.

    `chunk` has `start`, `end`, `prefill_end`, `known`, `block_size`, `longest_row`, `junction` and
    `eagle`.
    """

    # Transfers call these.
    release_in_transfer: Callable[[str], bool] = lambda side: True
    """Does a transfer keep its "source" or "destination" blocks from the pool until it ends?"""
    completions: Callable[[bool], bool] = lambda ended: True
    """Does the end of a load reach the scheduler? `ended` says that its request is gone."""
    load_status: Callable[[bool], bool] = lambda failed: not failed
    """Does a load that has ended count as computed? If not, the request computes its prompt."""
    load_keys: Callable[[], bool] = lambda: False
    """Do a load's blocks enter the prefix cache as soon as they are allocated?"""
    connector_table: Callable[[str], bool] = lambda kind: True
    """Does the connector's copy of a block table learn that a column was vacated?"""
    remote_pages: Callable[[int, int], int] = lambda local, remote: remote
    """Into how many kernel pages is a sender's block split, given the count on either side?"""

    # The worker calls these, or start-up does so for it.
    warm_up_scrub: Callable[[], bool] = lambda: True
    """Is the pool zeroed between warm-up and serving?"""
    dummy_slot: Callable[[], int] = lambda: -1
    """To which slot of the pool is a dummy token mapped? The store kernel skips -1."""
    table_width: Callable[[int, int], int] = lambda content, scratch: content + scratch
    """How many columns has a block table, given the blocks of the longest request and of drafts?"""
    offset_bits: Callable[[str], int] = lambda kind: 64
    """How wide is the signed integer in which a kernel multiplies a page's number by its stride?"""
    zero_length: Callable[[int, int], int] = lambda page_bytes, block_stride: page_bytes
    """A block packs one page for each layer. How many bytes are cleared from each page's start?"""
    state_start: Callable[[int, int], bool] = lambda computed, tokens: computed > 0
    """Does a Mamba row load its state from the cache? If not, it starts from zeros."""
    read_scales: Callable[[bool, bool], bool] = lambda shared, prefill: True
    """Does a reader apply the cache's scales? If not, it decodes with 1.0.

    A `shared` layer reads another's cache. A `prefill` row has several tokens besides its drafts.
    """

    # The worker calls these for the addresses that it gives to its kernels.
    slot_mapping: Callable[[Group, Blocks, int, int], Address] = lambda group, table, start, stop: (
        group.write_address(table, start, stop)
    )
    """To which slots does attention store the positions from `start` to `stop`?

    The answer is the position in the first slot, and the blocks from there on.
    """
    sequence_length: Callable[[int, bool], int] = lambda stop, prefill: stop
    """Which length is attention told of, for a row that ends at `stop`?"""
    device_table: Callable[[Blocks, Blocks | None], Blocks] = lambda table, last: table
    """Which row of the block table does attention get? It got `last` in the request's last step."""
    state_index: Callable[[int, int], int] = lambda column, accepted: column + accepted
    """A row stored its Mamba states from `column` on. From which does the next row go on?"""
    padded_slot: Callable[[], int] = lambda: -1
    """To which slot is a row mapped that only pads the batch? The store kernel skips -1."""

    def leaves_decode_rows_plain(self) -> bool:
        """Say whether each hook that a plain decode row passes through is the sound one."""
        return all(getattr(self, hook) is getattr(SOUND, hook) for hook in _IN_DECODE_ROWS)


SOUND = Policies()
_IN_DECODE_ROWS = (
    *("window_count", "state_start", "read_scales", "slot_mapping", "sequence_length"),
    *("device_table", "state_index", "padded_slot"),
)
