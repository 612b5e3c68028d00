"""What a result says of the layout, and of all that the run could not judge."""

from sim.caches.codecs import DEFAULT_RANGE
from sim.caches.formats import FORMATS
from sim.caches.groups import Group
from sim.config.schema import Config
from sim.engines.layout import Layout
from sim.engines.layout.formats import Storage
from sim.result import GroupLayout
from sim.status import Unchecked

NO_REQUESTS = Unchecked(
    "everything but start-up: there are no requests",
    "list some, give a --trace, or let fuzz make them",
)
NO_STEP = Unchecked(
    "everything but start-up: no request was ever scheduled",
    "give a request that is not aborted before its first step",
)


def blind_spots(config: Config, layout: Layout, rewinds: int) -> list[str]:
    unranged = any(
        FORMATS[group.dtype].quantised and not (spec.k_range or spec.v_range)
        for spec, group in zip(config.groups, layout.groups, strict=True)
    )
    no_drafter = not any(group.drafter for group in layout.groups)
    spots = [
        (
            unranged,
            f"whether real values fit the scales: none is taken to exceed {DEFAULT_RANGE:g}",
        ),
        (rewinds, f"why {rewinds:,} rows compute tokens over again"),
        (config.lookahead_slots and no_drafter, "the drafter's own KV writes (EAGLE or MTP)"),
    ]
    return [what for applies, what in spots if applies]


def unsettled_states(config: Config, layout: Layout) -> list[Unchecked]:
    return [
        Unchecked(
            f"group {index}'s Mamba states: {config.max_drafts} drafts can span a whole block of "
            f"{layout.groups[index].block_size} in align mode",
            "use a block size above the number of drafts",
        )
        for index in sorted(layout.unsettled)
    ]


def describe(group: Group, storage: Storage) -> GroupLayout:
    has_indexer = len(storage.caches) > group.layers
    return GroupLayout(
        kind=group.kind,
        block_size=group.block_size,
        dtype=group.dtype,
        layers=group.layers,
        kernel_block_size=group.kernel_block_size,
        window=group.window or None,
        chunk=group.chunk or None,
        mla=group.mla,
        indexer_dtype=storage.written[-1].dtype if has_indexer else None,
        page_bytes=group.page_bytes or None,
    )
