import pytest

from sim.config.backends import BACKENDS, KNOWN_BAD, backend_on
from sim.config.devices import DEVICES
from sim.errors import Refusal


def test_flashinfer_loses_page_16_only_on_blackwell_at_head_size_256():
    narrowed = backend_on("flashinfer", "b200", 256)
    assert narrowed.block_sizes == (32, 64)
    assert ["#1993" in reason for reason in narrowed.withdrawn] == [True]
    for device, head_size in (("b200", 128), ("b200", None), ("h100", 256), (None, 256)):
        backend = backend_on("flashinfer", device, head_size)
        assert (backend.block_sizes, backend.withdrawn) == ((16, 32, 64), ())


def test_a_backend_is_refused_where_it_does_not_run():
    with pytest.raises(Refusal, match="cutlass-mla does not run on h100, only on b200"):
        backend_on("cutlass-mla", "h100", None)


@pytest.mark.parametrize(
    ("name", "device", "loads", "known"),
    [
        ("triton", "b200", "exact", True),
        ("flashinfer", "b200", "page", True),
        ("flashinfer", "h100", "page", False),
        ("flash-attn", "a100", "exact", True),
        ("ascend", "ascend", "page", False),
    ],
)
def test_what_a_kernel_loads_is_known_or_assumed(name, device, loads, known):
    backend = backend_on(name, device, 128)
    assert (backend.loads, backend.loads_known) == (loads, known)


def test_the_tables_name_only_each_other():
    assert {device for backend in BACKENDS.values() for device in backend.devices} == set(DEVICES)
    assert all(set(bad.devices) <= set(BACKENDS[bad.backend].devices) for bad in KNOWN_BAD)
    assert all(backend.loads_known for backend in BACKENDS.values() if backend.loads == "exact")
