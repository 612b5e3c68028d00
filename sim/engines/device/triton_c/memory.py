"""Know which memory is watched, and which a pointer that is made from an integer may reach."""

import ctypes
import gc
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from typing import Any

import torch

from sim.engines.device.triton_c.prelude import MAX_WORK, Find, State

state = State(max_work=MAX_WORK)
address_of = torch.Tensor.data_ptr

interruptions: list[BaseException] = []
"""It holds what was raised while C called back, such as KeyboardInterrupt, for the launch."""

reached: list[int] = []
"""It has the storages that the latest launch reached through integers."""

_buffers: list[tuple[weakref.ref[Any], int, int]] = []
_asked: deque[weakref.ref[torch.Tensor]] = deque(maxlen=1024)
_starts: list[int] = []
_storages: list[weakref.ref[torch.UntypedStorage]] = []
_tensor_addresses = weakref.WeakKeyDictionary[torch.UntypedStorage, set[int]]()


def merged(bounds: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sort (low, high) pairs, and join those that touch or overlap."""
    result: list[tuple[int, int]] = []
    for low, high in sorted(bounds):
        if result and low <= result[-1][1]:
            result[-1] = result[-1][0], max(high, result[-1][1])
        else:
            result.append((low, high))
    return result


def watch(ranges: Iterable[tuple[int, int]]) -> None:
    """Report accesses to these (address, nbytes) from now on, and to no others.

    Any pointer may reach them, so the caller keeps them alive for as long as they are watched.
    """
    bounds = merged((address, address + nbytes) for address, nbytes in ranges if nbytes > 0)
    state.watched = (ctypes.c_uint64 * (2 * len(bounds)))(*(end for pair in bounds for end in pair))
    state.num_watched = len(bounds)


def allow(owner: object, address: int, nbytes: int) -> None:
    """Let pointers that are made from integers reach this memory while its owner lives."""
    _buffers[:] = [entry for entry in _buffers if entry[0]() is not None]
    _buffers.append((weakref.ref(owner), address, address + nbytes))


def note_addresses() -> None:
    """Remember the tensors whose address is asked for, which spares `find` most of its searches."""

    def data_ptr(tensor: torch.Tensor) -> int:
        _asked.append(weakref.ref(tensor))
        return address_of(tensor)

    setattr(torch.Tensor, data_ptr.__name__, data_ptr)


def _recently_asked() -> list[object]:
    tensors: list[object] = [reference() for reference in _asked]
    _asked.clear()
    return tensors


def find(address: int, at_start: bool) -> tuple[int, int] | None:
    """Return the bounds of the live buffer or tensor storage that holds this address.

    With `at_start`, a storage counts only if some tensor's first element lies at the address.
    """
    for owner, low, high in _buffers:
        if low <= address < high and owner() is not None and not getattr(owner(), "closed", False):
            return low, high
    for objects in (list, _recently_asked, gc.get_objects, _frozen_objects):
        _note_tensors(objects())
        if bounds := _known_storage(address, at_start):
            return bounds
    return None


def _known_storage(address: int, at_start: bool) -> tuple[int, int] | None:
    for i in reversed(range(bisect_right(_starts, address))):  # Storages may lie inside others.
        storage = _storages[i]()
        if storage is None or (at_start and address not in _tensor_addresses[storage]):
            continue
        if 0 <= address - (low := storage.data_ptr()) < storage.nbytes():
            return low, low + storage.nbytes()
    return None


def _frozen_objects() -> list[object]:
    """List Python's objects with those that `gc.freeze` hides."""
    if not gc.get_freeze_count():
        return []
    gc.unfreeze()
    objects = gc.get_objects()
    gc.freeze()
    return objects


def _note_tensors(objects: list[Any]) -> None:
    if not objects:
        return
    kinds: set[type] = set()
    unseen: list[Any] = [torch.Tensor]
    while unseen:
        kind = unseen.pop()
        if kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__:  # Others have no memory.
            kinds.add(kind)
            unseen += kind.__subclasses__()
    with torch._C.DisableTorchFunctionSubclass():
        for tensor in [each for each in objects if type(each) in kinds]:
            if tensor.is_cpu and torch._C._has_storage(tensor):
                _tensor_addresses.setdefault(tensor.untyped_storage(), set()).add(
                    address_of(tensor)
                )
    ordered = sorted(_tensor_addresses, key=lambda storage: storage.data_ptr())
    _starts[:] = [storage.data_ptr() for storage in ordered]
    _storages[:] = map(weakref.ref, ordered)


def _find_for_c(address: int, at_start: int) -> bool:
    try:
        bounds = find(address, bool(at_start))
    except BaseException as error:
        interruptions.append(error)
        return False
    reached.extend(bounds[:1] if bounds else ())
    state.found_low, state.found_high = bounds or (0, 0)
    return bounds is not None


state.find = Find(_find_for_c)
