"""A slice must leave its pages exactly as the whole run left them."""

from hypothesis import given

from sim.caches.groups import FullAttention
from sim.replay.journal import Journal
from sim.replay.script import Piece, Store, Wipe
from sim.replay.shapes import shapes_of
from sim.replay.slices import rebuild
from sim.trace.ops import DEVICE
from tests.cases import randoms

GROUPS = [
    FullAttention(block_size=size, kernel_block_size=size, dtype="bf16") for size in (4, 6, 12)
]


def play(script):
    cells = {}
    for action in script:
        if isinstance(action, Wipe):
            cells = {at: held for at, held in cells.items() if at[0] not in action.blocks}
            continue
        for request, group, block, start, stop, rejected_from, _ in action.pieces:
            width = 12 // GROUPS[group].block_size
            for cell in range(start * width, stop * width):
                position = cell // width
                cells[block, cell % 12] = request, group, position, position >= rejected_from
    return cells


@given(randoms)
def test_rebuilt_pages_equal_the_originals(rng):
    journal, whole = Journal(shapes_of({DEVICE: GROUPS})), []
    for _ in range(rng.randint(1, 80)):
        block, group = rng.randint(1, 2), rng.choice([0, 1, 2, 2, 2])
        if rng.random() < 0.03:
            journal.apply(Wipe([block]))
            whole.append(Wipe([block]))
            continue
        size = GROUPS[group].block_size
        start = rng.randrange(2 * size)
        stop = min(start + rng.choice([1, 1, 2, 12]), start - start % size + size)
        piece = Piece(rng.choice("ab"), group, block, start, stop, rng.randint(start - 1, stop))
        journal.apply(Store([piece]))
        whole.append(Store([piece]))
    assert play(rebuild(journal, DEVICE, journal.snapshot(DEVICE, [1, 2]))) == play(whole)
