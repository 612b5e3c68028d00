"""Compare a launch's C with Triton's interpreter, in a process that imported Triton to compile."""

import ctypes
import functools
import itertools
import types
from contextlib import ExitStack
from unittest import mock

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import cuda, libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from sim.engines.device.triton_c import Launch, frontend, memory

_run = Launch.run  # A test may patch that method to call `interpreted`.
_LIBDEVICE = {"log1p": np.log1p, "exp": np.exp, "tanh": np.tanh, "rint": np.rint, "isnan": np.isnan}


def interpreted(launch):
    """Run the launch in C and in the interpreter from the same memory, and list the differences.

    Memory is left as it was found, so the caller still has to run the launch.
    """
    regions = _Regions(launch)
    find = memory.find

    def noting(address, at_start):
        if bounds := find(address, at_start):
            regions.add(*bounds, "a tensor reached through an integer")
        return bounds

    try:
        with mock.patch.object(memory, "find", noting):
            _run(launch)
        compiled = regions.read()
        regions.restore()
        _interpret(launch, regions)
        return list(regions.differences(compiled))
    except _Stray as stray:
        return [f"{launch.kernel.__name__}: {stray}"]
    finally:
        regions.restore()


class _Stray(Exception):
    pass


def _bytes_at(low, high):
    return np.frombuffer((ctypes.c_uint8 * (high - low)).from_address(low), np.uint8)


def _leaves(value):
    return itertools.chain(*map(_leaves, value)) if isinstance(value, tuple) else [value]


class _Regions:
    """All the memory that the C could reach, with its contents from before."""

    def __init__(self, launch):
        self.kernel, self.saved = launch.kernel.__name__, {}
        ends = memory.state.watched[: 2 * memory.state.num_watched] if memory.state.watched else []
        for low, high in zip(ends[::2], ends[1::2], strict=True):
            self.add(low, high, "watched memory")
        for name, value in launch.arguments.items():
            for tensor in (leaf for leaf in _leaves(value) if isinstance(leaf, torch.Tensor)):
                low = tensor.untyped_storage().data_ptr()
                real = {torch.float32: np.float32, torch.float64: np.float64}.get(tensor.dtype)
                self.add(low, low + tensor.untyped_storage().nbytes(), name, real)

    def add(self, low, high, name, real=None):
        if low < high and (low, high) not in self.saved:
            self.saved[low, high] = name, real, _bytes_at(low, high).copy()

    def read(self):
        return [_bytes_at(*bounds).copy() for bounds in self.saved]

    def restore(self):
        for bounds, (_, _, content) in reversed(self.saved.items()):  # The oldest copy wins.
            _bytes_at(*bounds)[:] = content

    def require(self, addresses):
        for low, high in self.saved:
            addresses = addresses[(addresses < low) | (addresses >= high)]
        if addresses.size:
            raise _Stray("the interpreter reaches memory that the C does not")

    def differences(self, compiled):
        for (name, real, _), ours, theirs in zip(
            self.saved.values(), compiled, self.read(), strict=True
        ):
            differs = ours != theirs
            if real and differs.any():
                ours, theirs = ours.view(real), theirs.view(real)
                # Libraries round differently. A subnormal is likely an integer in a float's place.
                close = np.isclose(ours, theirs, rtol=1e-5, atol=1e-6, equal_nan=True)
                close &= ~(np.maximum(abs(ours), abs(theirs)) < np.finfo(real).tiny)
                differs = differs.reshape(len(ours), -1).any(axis=1) & ~close
            if places := np.flatnonzero(differs).tolist():
                yield (
                    f"{self.kernel}: {name} differs in {len(places)} "
                    f"{'elements' if real else 'bytes'}; at {places[0]}, "
                    f"C gives {ours[places[0]]} and the interpreter {theirs[places[0]]}"
                )


@functools.cache
def _rewritten(function):
    return interpreter.InterpretedFunction(function).rewrite()


def _typed(value, kind):
    """Type an argument as a GPU would. The interpreter alone ignores annotations."""
    if isinstance(kind, tuple):
        members = list(map(_typed, value, kind))
        return type(value)(*members) if hasattr(value, "_fields") else tuple(members)
    if kind == "constexpr":
        return value
    dtype = tl.str_to_ty(kind, None)
    number = value.data_ptr() if kind[0] == "*" else value
    return tl.tensor(
        TensorHandle(np.array([number], interpreter._get_np_dtype(dtype)), dtype), dtype
    )


def _interpret(launch, regions):
    _, specialization, _ = frontend.make_binder(launch.kernel)(**launch.arguments)
    arguments = {
        name: _typed(value, kind)
        for (name, value), (kind, _) in zip(launch.arguments.items(), specialization, strict=True)
    }
    builder = interpreter.interpreter_builder
    with ExitStack() as stack, np.errstate(all="ignore"):
        for owner, name, value in (*_mends(), *_guards(regions)):
            stack.enter_context(mock.patch.object(owner, name, value, create=True))
        sees_both = types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core})
        stack.callback(interpreter._patch_lang(sees_both).restore)
        stack.enter_context(mock.patch.object(tl.tensor, "__index__", _index))
        builder.set_grid_dim(*launch.grid)
        for z, y, x in itertools.product(*map(range, reversed(launch.grid))):
            builder.set_grid_idx(x, y, z)
            launch.kernel(**arguments)


def _index(tensor):
    return int(tensor.handle.data.item())


def _guards(regions):
    def guarded(name, pointer_at, mask_at):
        access = getattr(InterpreterBuilder, name)

        def checked(builder, *args):
            mask = args[mask_at].data.astype(bool) if mask_at else True
            addresses, mask = np.broadcast_arrays(args[pointer_at].data, mask)
            regions.require(addresses[mask])
            return access(builder, *args)

        return InterpreterBuilder, name, checked

    yield guarded("create_masked_load", 0, 1)
    yield guarded("create_masked_store", 0, 2)
    yield guarded("create_atomic_rmw", 1, 3)
    yield guarded("create_atomic_cas", 0, None)


def _mends():
    """Let one jitted function call another, and supply what the interpreter lacks or gets wrong."""
    binary, cast = InterpreterBuilder.binary_op, InterpreterBuilder.cast_impl

    def call(kernel, *args, **kwargs):
        return _rewritten(kernel.fn)(*args, **kwargs)

    def method(kernel, tensor, owner):
        return kernel if tensor is None else functools.partial(kernel, tensor)

    def widened(handle):
        if handle.dtype.scalar != tl.bfloat16:
            return handle
        return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def cast_rounding(builder, source, target):
        if target.scalar != tl.bfloat16:
            return cast(builder, widened(source), target)
        rounded = torch.from_numpy(widened(source).data.astype(np.float32)).bfloat16()
        return TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)

    def binary_typed(builder, left, right, operation):
        result = binary(builder, widened(left), widened(right), operation)
        if result.data.dtype == bool:
            return TensorHandle(result.data, tl.int1)
        is_bf16 = left.dtype.scalar == tl.bfloat16
        return cast_rounding(builder, result, tl.bfloat16) if is_bf16 else result

    def elementwise(function, tensor):
        data = function(tensor.handle.data)
        dtype = tl.int1 if data.dtype == bool else tensor.dtype
        kind = tl.block_type(dtype, list(data.shape)) if tensor.type.is_block() else dtype
        return tl.tensor(TensorHandle(data, dtype), kind)

    yield triton.JITFunction, "__call__", call
    yield triton.JITFunction, "__get__", method
    yield InterpreterBuilder, "binary_op", binary_typed
    yield InterpreterBuilder, "cast_impl", cast_rounding
    for name, function in _LIBDEVICE.items():
        yield libdevice, name, functools.partial(elementwise, function)
    for name in ("gdc_wait", "gdc_launch_dependents"):
        yield cuda, name, lambda: None
