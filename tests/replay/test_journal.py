"""A slice must leave its pages exactly as the whole run left them."""

from collections import defaultdict

from hypothesis import given

from sim.caches.groups import FullAttention
from sim.replay.journal import Journal
from sim.replay.script import Piece, Wipe
from sim.trace.events import DEVICE, HOST, Copy, Pool
from tests.cases import randoms

CELLS = 12
GROUPS = tuple(
    FullAttention(block_size=size, kernel_block_size=size, dtype="bf16") for size in (4, 6, 12)
)


def new_journal():
    pools = {name: Pool(name=name, num_blocks=3, groups=GROUPS) for name in (DEVICE, HOST)}
    return Journal(pools)


def copy(source, destination, unit=0, group=0, ends=(DEVICE, DEVICE)):
    return Copy(0, ends[1], "compute", ends[0], (source,), (destination,), unit, group)


def play(script):
    """Return what the cells of blocks 1 and 2 hold in the end."""
    cells = defaultdict(lambda: None)
    for action in script:
        if isinstance(action, Wipe):
            cells.update({action.block * CELLS + n: None for n in range(CELLS)})
        elif isinstance(action, Copy):
            size = action.unit * CELLS // GROUPS[action.group].block_size or CELLS
            pairs = zip(action.sources, action.destinations, strict=True)
            cells.update({b * size + n: cells[a * size + n] for a, b in pairs for n in range(size)})
        else:
            block, base, start, stop, _, request, group, rejected, _ = action
            width = CELLS // GROUPS[group].block_size
            for cell in range(start * width, stop * width):
                content = request, group, cell, cell // width >= rejected
                cells[block * CELLS + cell - base * width] = content
    return [cells[cell] for cell in range(CELLS, 3 * CELLS)]


def random_action(rng):
    block, group, chance = rng.randint(1, 2), rng.choice([0, 1, 2, 2, 2]), rng.random()
    size = GROUPS[group].block_size
    if chance < 0.03:
        return Wipe(DEVICE, block)
    if chance < 0.06:
        return copy(block, 3 - block)
    if chance < 0.15:
        return copy(rng.randrange(size, 3 * size), rng.randrange(size, 3 * size), 1, group)
    base = rng.choice([0, size, 1])
    start = base + rng.randrange(size)
    stop = min(start + rng.choice([1, 1, 2, 12]), base + size)
    rejected = rng.randint(start - 1, stop)
    return Piece(block, base, start, stop, DEVICE, rng.choice("ab"), group, rejected)


@given(randoms)
def test_rebuilt_pages_equal_the_originals(rng):
    journal, whole = new_journal(), [random_action(rng) for _ in range(rng.randint(1, 80))]
    for action in whole:
        journal.apply(action)
    assert play(journal.rebuild(DEVICE, journal.snapshot(DEVICE, [1, 2]))) == play(whole)


def test_round_trips_through_host_memory_leave_a_bounded_history():
    journal = new_journal()
    journal.apply(Piece(1, 0, 0, 4, DEVICE, "a", 0, 4))
    for _ in range(2000):
        journal.apply(copy(1, 1, 4, ends=(DEVICE, HOST)))
        journal.apply(copy(1, 1, 4, ends=(HOST, DEVICE)))
    script = journal.rebuild(DEVICE, journal.snapshot(DEVICE, [1]))
    assert [type(action) for action in script] == [Piece, Copy, Copy]


def test_a_slot_that_is_moved_to_and_fro_leaves_a_bounded_history():
    journal, whole = new_journal(), [Piece(1, 0, 0, 4, DEVICE, "a", 0, 4)]
    whole += [copy(4, 9, unit=1), copy(9, 4, unit=1)] * 1000
    for action in whole:
        journal.apply(action)
    script = journal.rebuild(DEVICE, journal.snapshot(DEVICE, [1, 2]))
    assert (play(script), len(script) < 10) == (play(whole), True)
