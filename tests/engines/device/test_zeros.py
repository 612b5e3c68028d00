"""A large tensor of zeros is like any other, and takes memory only where it is written."""

from pathlib import Path

import pytest

torch = pytest.importorskip("torch")


def resident_pages():
    return int(Path("/proc/self/statm").read_text().split()[1])


@pytest.mark.parametrize("sizes", [((256, 1 << 17),), (256, 1 << 17), (3, 4)])
def test_zeros_are_zeros_of_the_right_shape_and_cost_no_memory(sizes):
    from sim.engines.device.zeros import lazily

    before, about = resident_pages(), {"dtype": torch.int32, "device": "cpu"}
    tensor = lazily(torch.zeros)(*sizes, **about)
    tensor[2, 3] = 5
    assert resident_pages() - before < 8192
    wanted = torch.zeros(*sizes, **about)
    wanted[2, 3] = 5
    assert (torch.equal(tensor, wanted), tensor.stride()) == (True, wanted.stride())
