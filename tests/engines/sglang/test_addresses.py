"""The pages of an event name the very slots that the kernel is given. SGLang is not needed."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sim.engines.sglang.cpu.addresses import Reads

SLOTS = 64
edits = st.dictionaries(st.integers(0, 23), st.integers(0, SLOTS - 1), max_size=2)
reads = st.tuples(st.integers(0, 11), st.integers(12, 24), edits)


@given(st.sampled_from((1, 2, 4)), st.lists(reads, max_size=6))
def test_a_read_is_told_as_it_is_whatever_came_before(size, sequence):
    pool = SimpleNamespace(page_size=size, declared=SimpleNamespace(num_blocks=SLOTS // size))
    known = Reads()
    for start, stop, changes in sequence:
        table = np.arange(8, 32, dtype=np.int32)
        table[[*changes]] = [*changes.values()]
        base, pages, unit = known.address_of(pool, start, table[start:stop], None)
        width = unit or size
        told = [page * width + more for page in pages for more in range(width)]
        assert told[start - base : stop - base] == table[start:stop].tolist()
        assert len(told) < stop - base + width
        assert unit == 0 or changes
