"""Ask Triton's front end how it types a launch's arguments, and for the kernel's IR."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import triton
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import create_function_from_signature

from sim.engines.device.triton_c.errors import Untranslatable

# The oldest card for which the front end accepts fp8 and dependent launches.
TARGET = GPUTarget("cuda", 90, 32)

Specialization = Sequence[tuple[Any, Any]]
"""For each parameter it holds a type, or a tuple of types, and the value of a constant."""

Path = tuple[int, ...]
"""It is a parameter's number, followed by indices into nested tuples."""

Binder = Callable[..., tuple[dict[str, Any], Specialization, dict[str, Any]]]


@functools.cache
def _backend() -> Any:
    return triton.compiler.make_backend(TARGET)


def make_binder(kernel: Any) -> Binder:
    """Make the function that sorts a call into arguments by name, their types, and options."""
    if not isinstance(kernel, triton.JITFunction):
        raise Untranslatable(
            f"{kernel.__name__} cannot be compiled: Triton was imported with TRITON_INTERPRET set"
        )
    binder: Binder = create_function_from_signature(kernel.signature, kernel.params, _backend())
    return binder


def leaves(specialization: Specialization) -> Iterator[tuple[Path, str, Any]]:
    """Flatten tuples into the path, the type and, for a constant, the value of each member."""

    def walk(path: Path, kind: Any, value: Any) -> Iterator[tuple[Path, str, Any]]:
        if isinstance(kind, tuple):
            for i, member in enumerate(kind):
                yield from walk((*path, i), member, value[i])
        else:
            yield path, kind, value if kind == "constexpr" else None

    for i, (kind, value) in enumerate(specialization):
        yield from walk((i,), kind, value)


def identity(kernel: Any, specialization: Specialization) -> str:
    """Spell out all that the kernel's IR depends on, the same way in every process."""

    def spell(value: Any) -> str:
        if isinstance(value, tuple):
            return f"{type(value).__name__}({', '.join(map(spell, value))})"
        return str(getattr(value, "cache_key", None) or repr(value))

    arguments = [(path, kind, spell(value)) for path, kind, value in leaves(specialization)]
    file = kernel.fn.__code__.co_filename
    return repr((triton.__version__, kernel.cache_key, file, kernel.debug, arguments))


def triton_ir(kernel: Any, specialization: Specialization) -> str:
    """Return the kernel's IR as one function, with jumps in place of loops."""
    backend, context = _backend(), ir.context()
    options = backend.parse_options(
        {"debug": bool(kernel.debug), "sanitize_overflow": False, "enable_fp_fusion": False}
    )
    ir.load_dialects(context)
    backend.load_dialects(context)
    source = triton.compiler.ASTSource(
        kernel,
        {name: kind for name, (kind, _) in zip(kernel.arg_names, specialization, strict=True)},
        {path: value for path, kind, value in leaves(specialization) if kind == "constexpr"},
    )
    module = source.make_ir(
        TARGET,
        options,
        backend.get_codegen_implementation(options),
        backend.get_module_map(),
        context,
    )
    steps = ir.pass_manager(context)
    for _ in range(2):  # A function that returns early can be inlined only once loops are jumps.
        passes.common.add_inliner(steps)
        passes.convert.add_scf_to_cf(steps)
    passes.common.add_symbol_dce(steps)
    steps.run(module, "flatten")
    return str(module.str())
