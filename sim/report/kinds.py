"""What `explain` says about each kind of finding."""

from typing import NamedTuple


class Explanation(NamedTuple):
    meaning: str
    cause: str
    remedy: str


EXPLANATIONS = {
    "stale-page": Explanation(
        "A masked slot that the kernel loads can be NaN or Inf in the reader's format.",
        "Groups of different formats share one pool, and a page passes from one to another "
        "unzeroed. A kernel that loads whole pages gives the unwritten slots weight 0, but the low "
        "byte of a bf16 value can be an fp8 NaN, and 0 x NaN is NaN.",
        'Zero pages as they are taken (design.zeroing: "mixed-precision" for leftovers of another '
        'format, "always" for any junk), or use a kernel that masks at the load (kernel.loads = '
        '"exact").',
    ),
    "wrong-read": Explanation(
        "A needed slot or state is unwritten, zeroed, released, or holds other content.",
        "The scheduler counts on a position that the cache does not hold: a window block went "
        "too early, a prefix hit covers a block that was never computed or was computed for "
        "another model, a load failed or took the wrong pages, or a page in use was overwritten.",
        "The history shows what the request relied on, and what became of it. Keep a block while a "
        "row can need it, and count a position as computed, loaded or shared only if every group "
        "holds it, made from this request's own content.",
    ),
    "ring-overwrite": Explanation(
        "A needed ring slot was overwritten by a later position of the same request.",
        "A ring keeps raw keys until their group of compress_ratio closes. Drafts are written "
        "before they are verified, so in a narrow ring a draft lands on a committed key, and "
        "rejecting the draft does not bring the key back.",
        "Give the ring at least compress_ratio + k - 1 slots: leave its block_size out and use "
        'design.ring_sizing = "widen-capped".',
    ),
    "wild-write": Explanation(
        "A write lands in the null block, past the table, or in bytes that are not the writer's.",
        "The table is too short for the row, or names a block that is shared or was given away. "
        "Or a write that belongs to no request, such as a dummy token's, has an address.",
        "Allocate for every position that is written, the drafter's too (design.lookahead), give "
        "dummy tokens no slot (dummy_slot), zero no more than a page (zero_length), and never "
        "zero or copy onto the null block.",
    ),
    "race": Explanation(
        "Two unordered accesses to the same bytes, one of them a write.",
        "Work on different channels (compute, copy, network) touches one page, and neither side "
        "waits for the other. It is a finding whichever comes first, since latencies decide that.",
        "Hold a block until every step and transfer that touches it has ended (design."
        "release_in_flight, release_in_transfer, window_count), and do not zero what is being "
        "loaded (load_zeroing). Or make the load wait for compute (load_order).",
    ),
    "block-size-mismatch": Explanation(
        "Manager, kernel, ring or state disagree on geometry.",
        "A manager block is split into kernel blocks, so it must be a multiple of a size that the "
        "backend's kernel serves. A size chosen without asking the backend may be none. In a "
        "hybrid model, a page must also hold one Mamba state.",
        "Derive both of the sizes that the message names from one source. For a kernel's blocks, "
        'let the backend choose (design.block_sizing = "negotiate"). Pages must be equal, and hold '
        "a Mamba state (page_sizing). A load must have as many pages as its sender (lookahead).",
    ),
    "index-overflow": Explanation(
        "An index does not fit its table or its integer type.",
        "A worker sizes its block tables by max_num_seqs, and its slot mapping by "
        "max_num_batched_tokens. A batch or a table that outgrows them overflows, and so does a "
        "kernel that multiplies a page's number by its stride in 32 bits.",
        "Count every row, token and column, drafts included (design.table_width), and compute "
        "offsets in 64 bits (design.offset_bits).",
    ),
    "dtype-mismatch": Explanation(
        "A slot is read in a format other than the one written, or stored in one other than the "
        "one asked for.",
        "Writer and reader each work out the format for themselves, from an option or from the "
        "hardware.",
        'Resolve the format once, from the option (design.dtype_resolution = "option"), and refuse '
        "what cannot be served.",
    ),
    "bad-scale": Explanation(
        "A scale is not the one asked for or not the writer's, is zero or not finite, or "
        "saturates the data or flushes it to zero.",
        "A quantised cache keeps its default scale of 1.0 although values leave the format's "
        "range, or the scale changes between a write and its read.",
        "Give each cache one scale that fits it, and have every reader apply that one "
        "(design.read_scales). Load it from a checkpoint, or calibrate once, on real input "
        '(config.calculate_kv_scales = true with design.scale_calibration = "per-layer").',
    ),
    "pool-accounting": Explanation(
        "A leak, a double free, or one block with two owners.",
        "A reference count is off. Too low, and a block returns to the pool while a table still "
        "names it; too high, and it never returns.",
        "Release a block once for each reference: when it leaves the table, or when the step or "
        "transfer that held it back has ended.",
    ),
    "stall": Explanation(
        "An accepted request can never finish.",
        "Even with the pool to itself it cannot be admitted, or it is preempted again and again "
        "at the same point.",
        "Give that pool more blocks (config.num_blocks, or transfer.num_blocks for a prefill "
        "node), change the key that the message names, or lower max_model_len so that such "
        "requests are turned away. If it fits alone, see that each preemption frees blocks "
        "(design.preemption).",
    ),
    "crash": Explanation(
        "The engine under test raises an exception while it serves requests.",
        "One of its own assertions fails, or it reaches a state that its code does not expect. A "
        "real server would die there, with every request that it runs.",
        "Read the line that the message names. The shrink command cuts the requests down to the "
        "few that reach it.",
    ),
}
