"""A launch checks its accesses, reports those to watched memory, and is compiled once."""

import gc
import linecache
import mmap
import os
import pickle
import weakref
from contextlib import contextmanager
from unittest import mock

import pytest

pytest.importorskip("triton")

import numpy as np
import torch
import triton
import triton.language as tl

from sim.engines.device.triton_c import (
    FailedAssertion,
    Runaway,
    Untranslatable,
    WildPointer,
    allow,
    bind,
    build,
    frontend,
    memory,
    take_lines_run,
    watch,
)
from tests.engines.device.compiling import compiling


@triton.jit
def write(places, values, mask):
    tl.store(places, values, mask=mask)


@triton.jit(do_not_specialize=["start", "step", "count"])
def copy(source, target, start, step, count):
    lanes = tl.program_id(0) * 4 + tl.arange(0, 4)
    values = tl.load(source + lanes, mask=lanes < count)
    write(target + start + lanes * step, values, lanes < count)


@triton.jit
def bump(table):
    place = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.int32))
    tl.atomic_add(place, 1)


@triton.jit
def hop(base, distances):
    tl.store(base + tl.load(distances) + tl.arange(0, 2), 9)


@triton.jit(debug=True)
def spin(flag):
    tl.device_assert(tl.load(flag) >= 0, 'the "flag" is negative')
    while tl.load(flag, volatile=True) == 1:
        pass
    if tl.load(flag) == 2:
        tl.store(flag, 0)


def ints(count):
    return torch.arange(count, dtype=torch.int32)


def copying(source, target, start=0, step=1, count=8):
    return bind(copy, (source, target, start, step, count), {}, lambda a: (-(-a["count"] // 4),))


def bumping(*addresses):
    return bind(bump, (torch.tensor(addresses),), {}, (len(addresses),))


def text(file, line):
    return linecache.getline(file, line).strip()


@contextmanager
def watching(*tensors):
    watch([(tensor.data_ptr(), tensor.nbytes) for tensor in tensors])
    try:
        yield
    finally:
        watch([])


@pytest.mark.parametrize(
    ("start", "where"),
    [
        (1, "up to 4 bytes beyond the end"),
        (-2, "at 8 bytes before the start"),
        (2**30, "up to 4,294,967,268 bytes beyond the end"),
    ],
)
@compiling
def test_a_store_outside_its_argument_is_stopped_even_in_a_neighbour(start, where):
    whole = np.zeros(24, np.int32)
    source, target = torch.from_numpy(whole[16:]), torch.from_numpy(whole[8:16])
    with pytest.raises(WildPointer) as caught:
        copying(source.copy_(ints(8) + 1), target, start).run()
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == f"write stores 4 bytes {where} of target, whose storage holds 32 bytes"
    assert (error.function, error.is_store) == ("write", True)
    assert text(error.file, error.line).startswith("tl.store(places")
    assert not whole[:8].any()
    assert whole[16:].tolist() == list(range(1, 9))


@compiling
def test_a_load_is_checked_against_the_storage_and_only_where_it_is_unmasked():
    target = ints(8).zero_()
    assert copying(ints(7)[:2], target, count=7).run() is None
    assert target.tolist() == [0, 1, 2, 3, 4, 5, 6, 0]
    for source in (ints(7), ints(0)):
        with pytest.raises(WildPointer, match=r"copy loads 4 bytes .* of source") as caught:
            copying(source, target).run()
        assert not caught.value.is_store


@compiling
def test_an_integer_pointer_reaches_tensors_only_while_they_live():
    first, second = ints(4), ints(4)[2:]
    launch = bumping(first.data_ptr() + 12, second.data_ptr())
    gc.freeze()
    try:
        launch.run()
    finally:
        gc.unfreeze()
    with mock.patch.object(gc, "get_objects", side_effect=KeyboardInterrupt):
        launch.run()
        assert (first.tolist(), second.tolist()) == ([0, 1, 2, 5], [4, 3])
        with pytest.raises(KeyboardInterrupt):
            bumping(0).run()
    with pytest.raises(WildPointer, match="outside every live tensor"):
        bumping(first.data_ptr() + 13).run()
    buffer = np.zeros(1, np.int32)
    tensor = torch.from_numpy(buffer)
    launch = bumping(tensor.data_ptr())
    launch.run()
    del tensor
    with pytest.raises(WildPointer, match="outside every live tensor"):
        launch.run()
    assert buffer[0] == 1


@compiling
def test_an_integer_pointer_reaches_a_buffer_only_while_it_is_allowed_and_open():
    buffer = mmap.mmap(-1, 4096)
    address = np.frombuffer(buffer, np.uint8).ctypes.data
    launch = bumping(address + 8)
    with pytest.raises(WildPointer):
        launch.run()
    allow(buffer, address, 4096)
    launch.run()
    assert buffer[8] == 1
    buffer.close()
    with pytest.raises(WildPointer):
        launch.run()


@compiling
def test_a_distance_leads_to_another_tensor_but_a_stray_index_does_not():
    base, other = ints(4), ints(4)
    distance = (other.data_ptr() - base.data_ptr()) // 4
    bind(hop, (base, torch.tensor([distance])), {}, (1,)).run()
    with pytest.raises(WildPointer, match="of base"):
        bind(hop, (base, torch.tensor([distance + 1])), {}, (1,)).run()
    assert other.tolist() == [9, 9, 2, 3]


@compiling
def test_accesses_to_watched_memory_are_listed_merged_and_no_others():
    source, target = ints(8), ints(400)
    at = target.data_ptr()
    with watching(target[2:5], target[5:6], target[7:]):
        touched = copying(source, target).run()
        assert (touched.reads, touched.writes) == ([], [(at + 8, 16), (at + 28, 4)])
        assert touched.source[2] == "write"
        assert copying(source, target, start=7, step=-1).run() == touched
        assert copying(source, target, count=2).run() is None
        scattered = copying(ints(150), target, start=8, step=2, count=150).run()
        assert scattered.writes == [(at + 32 + 8 * i, 4) for i in range(150)]
        touched = copying(target, source).run()
        assert (touched.reads, touched.writes) == ([(at + 8, 16), (at + 28, 4)], [])
        assert text(*touched.source[:2]).startswith("values = tl.load")
        touched = bumping(at + 40).run()
        assert touched.reads == touched.writes == [(at + 40, 4)]
    assert copying(source, target).run() is None


@compiling
def test_watched_memory_is_valid_for_any_pointer():
    whole = np.zeros(16, np.int32)
    watch([(whole.ctypes.data + 32, 32)])
    touched = copying(ints(8), torch.from_numpy(whole[:8]), start=4).run()
    watch([])
    assert touched.writes == [(whole.ctypes.data + 32, 16)]
    assert whole[4:12].tolist() == list(range(8))


@compiling
def test_a_replay_reads_the_present_contents_of_the_memory_that_was_bound():
    source, target = ints(8), ints(8)
    launch, alive = copying(source, target), weakref.ref(source)
    del source
    for value in (3, 4):
        alive().fill_(value)
        launch.run()
        assert target.tolist() == [value] * 8
    target.resize_(1 << 20)
    with pytest.raises(WildPointer):
        launch.run()


@compiling
def test_stores_names_the_line_that_writes_to_each_argument():
    target = ints(16)
    ((address, file, line, function),) = copying(ints(8), target[8:]).stores
    assert (address, file, function) == (target.data_ptr(), __file__, "write")
    assert text(file, line).startswith("tl.store(places")


@compiling
def test_a_runaway_or_a_failed_assertion_is_raised_and_lines_count_once_they_run():
    def run(flag, grid=(1,)):
        bind(spin, (torch.tensor([flag]),), {}, grid).run()
        return {text(__file__, line) for line in take_lines_run()[__file__]}

    before = run(0)
    assert "if tl.load(flag) == 2:" in before
    assert run(2) - before == {"tl.store(flag, 0)"}
    with pytest.raises(FailedAssertion, match='in spin fails: the "flag" is negative'):
        run(-1)
    limit, memory.state.max_work = memory.state.max_work, 10**6
    for flag, grid in ((1, (1,)), (0, (2**31 - 1, 9)), (0, (1, 65536)), (0, (-1,))):
        with pytest.raises(Runaway, match="spin"):
            run(flag, grid)
    memory.state.max_work = limit


@compiling
def test_the_disk_cache_skips_the_front_end_and_survives_damage(tmp_path):
    def run_afresh():
        target = ints(1)
        with mock.patch.dict(build._programs, clear=True):
            bind(triton.jit(bump.fn), (torch.tensor([target.data_ptr()]),), {}, (1,)).run()
        assert target.item() == 1

    with (
        mock.patch.dict(os.environ, XDG_CACHE_HOME=str(tmp_path)),
        mock.patch.object(frontend, "triton_ir", wraps=frontend.triton_ir) as front_end,
    ):
        run_afresh()
        run_afresh()
        assert front_end.call_count == 1
        (library,) = build.cache_folder("triton").iterdir()
        content = library.read_bytes()
        library.unlink()
        library.write_bytes(content[:5000])
        run_afresh()
        assert front_end.call_count == 2
        os.environ["XDG_CACHE_HOME"] = str(library)  # No folder can be made there.
        run_afresh()
        for compiler, problem in (("no-such-cc", "need a C compiler"), ("false", "failed on bump")):
            os.environ["CC"] = compiler
            with pytest.raises(Untranslatable, match=problem):
                run_afresh()


def test_a_kernel_that_was_made_for_the_interpreter_is_refused():
    from triton.runtime.interpreter import InterpretedFunction

    with pytest.raises(Untranslatable, match="TRITON_INTERPRET"):
        bind(InterpretedFunction(bump.fn), (ints(1),), {}, (1,))
