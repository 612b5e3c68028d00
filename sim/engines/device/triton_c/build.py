"""Compile a kernel with the machine's C compiler, and keep the result in memory and on disk."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import triton

from sim.cache import cache_folder
from sim.engines.device.triton_c import frontend, ir
from sim.engines.device.triton_c.errors import Untranslatable
from sim.engines.device.triton_c.translate import Outline, translate

_FLAGS = (
    "-x c - -w -O2 -fno-strict-aliasing -fwrapv -ffp-contract=off -fno-math-errno "
    "-shared -fPIC -pipe -lm"
)


@dataclass(frozen=True)
class Program:
    """A kernel, compiled for one set of types and constants."""

    library: ctypes.PyDLL
    outline: Outline


_programs: dict[str, Program] = {}


def load(kernel: Any, specialization: frontend.Specialization) -> Program:
    identity = _own_source() + frontend.identity(kernel, specialization)
    key = hashlib.sha256(identity.encode()).hexdigest()[:32]
    if key not in _programs:
        path = cache_folder("triton") / f"{kernel.__name__[:80]}-{key}.so"
        try:
            _programs[key] = _open(path)
        except (OSError, ValueError):
            _programs[key] = _build(frontend.triton_ir(kernel, specialization), path)
    return _programs[key]


def lines_run() -> dict[str, set[int]]:
    """Return, by file, the source lines of every basic block that any launch has entered."""
    lines = defaultdict(set)
    for program in _programs.values():
        blocks = program.outline.lines
        flags = (ctypes.c_uint8 * len(blocks)).in_dll(program.library, "blocks_run")
        for sources, has_run in zip(blocks, flags, strict=True):
            for file, line, _ in sources if has_run else ():
                lines[file].add(line)
    return dict(lines)


@functools.cache
def _own_source() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest() + platform.machine()


def _open(path: Path) -> Program:
    """Load a library. It ends in a digest, because loading a damaged one can crash the process."""
    content = path.read_bytes()
    if hashlib.sha256(content[:-32]).digest() != content[-32:]:
        raise ValueError(f"{path} is damaged")
    library = ctypes.PyDLL(str(path))
    outline = ctypes.c_char_p.in_dll(library, "outline").value or b""
    return Program(library, msgspec.json.decode(outline, type=Outline))


def _build(text: str, path: Path) -> Program:
    source, outline = translate(ir.parse(text, os.path.dirname(triton.__file__) + os.sep))
    quoted = "".join(f"\\{byte:o}" for byte in msgspec.json.encode(outline))
    source += f'\nconst char *outline = "{quoted}";\n'
    with suppress(OSError):  # A cache that cannot be used costs only time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            _compile(source, Path(folder, path.name)).replace(path)
        return _open(path)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return _open(_compile(source, Path(folder, path.name)))
    except OSError as error:
        raise Untranslatable(f"cannot write and load a compiled kernel: {error}") from None


def _compile(source: str, path: Path) -> Path:
    compiler = os.environ.get("CC", "").strip() or "cc"
    try:
        command = [*shlex.split(compiler), *_FLAGS.split(), "-o", str(path)]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
    except (OSError, ValueError):
        raise Untranslatable(
            f"Triton kernels need a C compiler to run on a CPU, and {compiler!r} cannot be run; "
            "install gcc or clang, or set CC"
        ) from None
    if done.returncode or not path.exists():
        raise Untranslatable(f"{compiler!r} failed on {path.stem}: {done.stderr.strip()[:500]}")
    content = path.read_bytes()
    path.write_bytes(content + hashlib.sha256(content).digest())
    return path
