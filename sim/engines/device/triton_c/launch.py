"""Bind a kernel to its arguments, and run it."""

import ctypes
import operator
import struct
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import torch

from sim.engines.device.triton_c import build, frontend, memory
from sim.engines.device.triton_c.errors import (
    FailedAssertion,
    Runaway,
    Untranslatable,
    WildPointer,
)
from sim.engines.device.triton_c.ir import Source
from sim.engines.device.triton_c.memory import state
from sim.engines.device.triton_c.origins import Kind
from sim.engines.device.triton_c.prelude import Status
from sim.engines.device.triton_c.translate import Site

_MAX_GRID = (2**31 - 1, 65535, 65535)  # CUDA's limits.
_STATE = ctypes.byref(state)
_running = threading.Lock()  # The state and each kernel's arrays serve one launch at a time.


@dataclass(frozen=True)
class Touched:
    """The watched memory that one run reached, as sorted (address, nbytes)."""

    reads: list[tuple[int, int]]
    writes: list[tuple[int, int]]
    source: Source
    """It is the first store into watched memory, or the first load if there was none."""


class _Variant:
    """A compiled kernel, and the way from a call's arguments to its words."""

    def __init__(self, kernel: Any, specialization: frontend.Specialization) -> None:
        program = build.load(kernel, specialization)
        self.run, self.sites = program.library.run, program.outline.sites
        passed = [
            (kernel.arg_names[path[0]], path[1:], kind)
            for path, kind, _ in frontend.leaves(specialization)
            if kind != "constexpr"
        ]
        self.paths: list[tuple[str, frontend.Path]] = [(name, path) for name, path, _ in passed]
        self.pointers = [i for i, (_, _, kind) in enumerate(passed) if kind[0] == "*"]
        codes = [{"f": "d", "b": "d", "i": "q"}.get(kind[0], "Q") for _, _, kind in passed]
        self.pack_words = struct.Struct("QQQ" + "".join(codes)).pack
        self.pack_bounds = struct.Struct("QQ" * len(self.pointers)).pack

    def pointer_name(self, number: int) -> str:
        name, path = self.paths[self.pointers[number]]
        return name + "".join(f"[{i}]" for i in path)


class Launch:
    """A kernel with its grid, addresses and scalars. It keeps the tensors' memory alive."""

    def __init__(
        self, kernel: Any, variant: _Variant, arguments: dict[str, Any], grid: tuple[int, ...]
    ) -> None:
        self.kernel, self.arguments, self.grid, self._variant = kernel, arguments, grid, variant
        words = [
            reduce(operator.getitem, path, arguments[name]) if path else arguments[name]
            for name, path in variant.paths
        ]
        self._storages = []
        for i in variant.pointers:
            # `triton.reinterpret` wraps a tensor.
            tensor = words[i] if isinstance(words[i], torch.Tensor) else words[i].base
            words[i] = memory.address_of(tensor)
            self._storages.append(tensor.untyped_storage())
        self._words = variant.pack_words(*grid, *words)

    def run(self) -> Touched | None:
        """Run the whole grid, and tell what watched memory it reached, if any."""
        bounds: list[int] = []
        for storage in self._storages:  # One may have been resized, and so moved, since `bind`.
            low = storage.data_ptr()
            bounds += (low, low + storage.nbytes())
        with _running:
            memory.reached.clear()
            status = self._variant.run(_STATE, self._words, self._variant.pack_bounds(*bounds))
            if not status:
                return None
            if status == Status.TOUCHED:
                return self._touched()
            raise self._fault(Status(status))

    @cached_property
    def stores(self) -> list[tuple[int, str, int, str]]:
        """List the address of an argument's storage, and the source, for each store to one."""
        found = (
            (self._storages[number].data_ptr(), *site.source)
            for site in self._variant.sites
            for kind, number in site.origins
            if site.is_store and kind == Kind.ARGUMENT
        )
        return list(dict.fromkeys(found))

    def indirect_stores(self) -> list[tuple[int, str, int, str]]:
        """List, just after a run, the storages that it may have stored to through integers.

        As with arguments, the last store is named: a kernel deals with padding first, and returns.
        """
        sites = (site for site in self._variant.sites if site.is_store)
        indirect = [one for one in sites if any(kind != Kind.ARGUMENT for kind, _ in one.origins)]
        return [(storage, *site.source) for site in indirect[-1:] for storage in memory.reached]

    def _touched(self) -> Touched:
        sites, words = self._variant.sites, state.log[: 3 * state.log_length]
        log = list(zip(words[::3], words[1::3], words[2::3], strict=True))
        reads = memory.merged((low, high) for site, low, high in log if sites[site].is_load)
        writes = memory.merged((low, high) for site, low, high in log if sites[site].is_store)
        return Touched(
            [(low, high - low) for low, high in reads],
            [(low, high - low) for low, high in writes],
            sites[state.first_store if writes else state.first_load].source,
        )

    def _fault(self, status: Status) -> BaseException:
        if memory.interruptions:
            return memory.interruptions.pop()
        site = self._variant.sites[state.site]
        file, line, name = site.source
        if status == Status.WILD:
            access = f"{name} {'stores' if site.is_store else 'loads'} {_bytes(site.width)}"
            return WildPointer(f"{access} {self._where(site)}", file, line, name, site.is_store)
        if status == Status.ASSERTION:
            return FailedAssertion(f"an assertion in {name} fails: {site.message}", *site.source)
        if status == Status.RUNAWAY:
            work = f"{state.max_work:,} elements of work on a grid of {self.grid}"
            return Runaway(f"{name} has not ended after {work}", *site.source)
        return Untranslatable(f"{name} reaches too many separate pieces of watched memory to list")

    def _where(self, site: Site) -> str:
        """Place a wild address against the nearest argument that the pointer can come from."""
        places = []
        for number in (number for kind, number in site.origins if kind == Kind.ARGUMENT):
            storage, name = self._storages[number], self._variant.pointer_name(number)
            offset = (state.address - storage.data_ptr() + 2**63) % 2**64 - 2**63
            beyond = offset + site.width - storage.nbytes()
            whose = f"of {name}, whose storage holds {_bytes(storage.nbytes())}"
            if offset < 0:
                places.append((-offset, f"at {_bytes(-offset)} before the start {whose}"))
            else:
                places.append((beyond, f"up to {_bytes(beyond)} beyond the end {whose}"))
        return min(places)[1] if places else "through a computed address, outside every live tensor"


def _bytes(count: int) -> str:
    return f"{count:,} byte{'s' * (count != 1)}"


_kernels: dict[int, tuple[Any, frontend.Binder, dict[tuple[Any, ...], _Variant]]] = {}


def bind(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any) -> Launch:
    """Do what `JITFunction.run` does, short of running. Options such as `num_warps` are ignored."""
    if id(kernel) not in _kernels:  # A kernel's own hash takes a lock, and ignores its file.
        _kernels[id(kernel)] = kernel, frontend.make_binder(kernel), {}
    _, binder, variants = _kernels[id(kernel)]
    arguments, specialization, _ = binder(*args, **kwargs)
    variant = variants.get(key := tuple(specialization))
    if variant is None:
        variant = variants[key] = _Variant(kernel, specialization)
    x, y, z = sizes = (*(grid(arguments) if callable(grid) else grid), 1, 1)[:3]
    if not (0 <= x <= _MAX_GRID[0] and 0 <= y <= _MAX_GRID[1] and 0 <= z <= _MAX_GRID[2]):
        source = kernel.fn.__code__.co_filename, kernel.starting_line_number, kernel.__name__
        raise Runaway(f"{kernel.__name__} is given a grid of {sizes}, which CUDA refuses", *source)
    return Launch(kernel, variant, arguments, sizes)
