"""What an event from a file must satisfy, beyond the types of its keys."""

from collections.abc import Mapping, Sequence

from sim.caches.groups import Group, Mamba
from sim.errors import excerpt, suggest
from sim.trace import events
from sim.trace.declarations import MAX_POSITION, require, within
from sim.trace.events import PADDING, Access, Content, Event, Pool, Read, Write


def pool_named(name: str, key: str, pools: Mapping[str, Pool]) -> Pool:
    if name not in pools:
        raise ValueError(f"{key}: unknown pool {excerpt(name)}; {suggest(name, pools)}")
    return pools[name]


def check(event: Event, pools: Mapping[str, Pool]) -> None:
    """Raise ValueError, with the key and the cause, unless the event fits its pool."""
    pool = pools[event.pool]
    per_block, pages = 1, getattr(event, "blocks", None) or ()
    if unit := getattr(event, "unit", 0):
        assert isinstance(event, Access | events.Copy)
        per_block, odd = divmod(pool.groups[event.group].page_slots, unit)
        require(unit > 0 and not odd, "unit: it must divide the group's block size")
    if isinstance(event, events.Copy):
        _check_copy(event, pool_named(event.source_pool, "source_pool", pools), pool)
        pages = event.destinations
    elif isinstance(event, events.DecodeRun):
        _check_run(event, pool)
        pages = sum(filter(None, event.tables), ())
    elif isinstance(event, Access):
        _check_access(event, pool.groups[event.group])
    elif isinstance(event, events.Zero):
        require(0 <= event.reach <= 2, "reach: it must be from 0 to 2")
    elif isinstance(event, events.FreeQueue):
        require(event.blocks is not None or event.count is not None, "give blocks or count")
        require(not (event.drained and event.in_flight), "drained: no batch can then be in_flight")
    elif isinstance(event, events.Transfer):
        pages, size = event.reads + event.writes, pool.groups[event.group].page_slots
        first, end = event.slots or (0, size)
        require(0 <= first < end <= size, f"slots: give [first, end] between 0 and {size}")
    elif isinstance(event, events.Load):
        _check_contents(event.contents, pool.groups[event.group])
        pages = (event.block,)
    elif isinstance(event, events.Input):
        require(0 <= event.start <= MAX_POSITION, "start: it is no position")
    for page in (min(pages), max(pages)) if pages else ():
        where = f"block {page // per_block}; num_blocks is {pool.num_blocks}"
        require(0 <= page < pool.num_blocks * per_block, f"the pool has no {where}")


def _check_contents(contents: Sequence[Content], group: Group) -> None:
    free_from, size = 0, group.page_slots
    for index, content in sorted(enumerate(contents), key=lambda pair: pair[1].slot):
        with within(f"contents: entry {index}"):
            require(content.count > 0, "count: it must be at least 1")
            fits = 0 <= content.slot <= size - content.count
            require(fits, f"slot: a block has {size} slot{'s' * (size > 1)}, counted from 0")
            require(content.slot >= free_from, "slot: another entry fills it too")
            require(0 <= content.position <= MAX_POSITION, "position: it is no position")
        free_from = content.slot + content.count


def _check_copy(copy: events.Copy, source: Pool, pool: Pool) -> None:
    theirs, ours = ([(g.kind, len(g.caches)) for g in one.groups] for one in (source, pool))
    require(theirs == ours, "source_pool: both pools need groups of the same kinds and layers")
    size, own = source.groups[copy.group].page_slots, pool.groups[copy.group].page_slots
    require(size % copy.unit == 0 if copy.unit else size == own, "unit: it must divide both blocks")
    require(min(copy.sources, default=0) >= PADDING, "sources: a page cannot be negative")
    require(copy.sources and copy.destinations, "a copy needs sources and destinations")


def _check_access(access: Access, group: Group) -> None:
    require(0 <= access.rejected_from <= MAX_POSITION, "rejected_from: it is no position")
    require(-group.block_size <= access.base <= MAX_POSITION, "base: it is no position")
    if isinstance(access, Write) and group.is_attention:
        require(access.base <= access.start, "base: the blocks must reach back to start")
    if isinstance(access, Read):
        require(0 < access.tile <= MAX_POSITION, "tile: it must be at least 1")
        require(access.tree or not access.mask, "mask: give parents too, even for a chain")
        is_window = group.is_attention and (access.window or 0) >= 0
        require(access.window is None or is_window, "window: attention takes one, of 0 or more")
    if isinstance(access, Read | Write) and (tree := access.tree):
        count = len(tree.parents)
        require(group.is_attention, "parents: only attention can have a tree of drafts")
        require(access.rejected_from == access.stop - count, "parents: they must end the row")
        require(access.rejected_from > access.start, "parents: the row needs a real token too")
        in_order = all(-1 <= parent < node for node, parent in enumerate(tree.parents))
        require(in_order, "parents: each must be -1 or an earlier draft")
        kept = list(tree.accepted)
        is_path = not kept or (0 <= kept[-1] < count and tree.path(kept[-1]) == kept)
        require(is_path, "the accepted nodes must be a path from the root down")
        mask = access.mask if isinstance(access, Read) else ()
        require(len(mask) in (0, count), "mask: it needs a list for each draft")


def _check_run(run: events.DecodeRun, pool: Pool) -> None:
    require(len(run.tables) == len(pool.groups), "tables: give one for each group")
    end = run.start + run.rows * (1 + run.drafts)
    in_range = run.rows > 0 and min(run.start, run.drafts) >= 0 and end <= MAX_POSITION
    require(in_range, f"rows: they must lie between positions 0 and {MAX_POSITION:,}")
    is_whole = len(run.accepted) == run.rows * bool(run.drafts)
    require(
        is_whole and all(0 <= n <= run.drafts for n in run.accepted), "accepted: give one a row"
    )
    has_states = any(isinstance(group, Mamba) for group in pool.groups)
    require(not (run.drafts and has_states), "drafts: with Mamba, give each row's own lines")
