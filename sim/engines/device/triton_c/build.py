"""Compile a kernel with the machine's C compiler, and keep the result in memory and on disk."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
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

_ROOT = "<package>/"
"""It stands for a package's folder, so that all copies of the package share their kernels."""


@dataclass(frozen=True)
class Program:
    """A kernel, compiled for one set of types and constants."""

    library: ctypes.PyDLL
    outline: Outline
    blocks_run: ctypes.Array[ctypes.c_uint8]


_programs: dict[tuple[str, str], Program] = {}


def load(kernel: Any, specialization: frontend.Specialization) -> Program:
    root = _root_of(kernel)
    identity = _own_source() + frontend.identity(kernel, specialization).replace(root, _ROOT)
    key = hashlib.sha256(identity.encode()).hexdigest()[:32]
    if (root, key) not in _programs:
        path = cache_folder("triton") / f"{kernel.__name__[:80]}-{key}.so"
        try:
            _programs[root, key] = _open(path, root)
        except (OSError, ValueError):
            _programs[root, key] = _build(frontend.triton_ir(kernel, specialization), path, root)
    return _programs[root, key]


def take_lines_run() -> dict[str, set[int]]:
    """Return, by file, the lines of every basic block that has been entered since the last call."""
    lines = defaultdict(set)
    for program in _programs.values():
        if any(flags := bytes(program.blocks_run)):
            ctypes.memset(program.blocks_run, 0, len(flags))
            for sources in compress(program.outline.lines, flags):
                for file, line, _ in sources:
                    lines[file].add(line)
    return dict(lines)


def _root_of(kernel: Any) -> str:
    """Return the folder of the kernel's package, or else its file."""
    file, package = kernel.fn.__code__.co_filename, kernel.fn.__module__.partition(".")[0]
    folder = next(iter(getattr(sys.modules.get(package), "__path__", ())), None)
    return str(folder + os.sep if folder and file.startswith(folder + os.sep) else file)


@functools.cache
def _own_source() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest() + platform.machine()


def _open(path: Path, root: str) -> Program:
    """Load a library. It ends in a digest, because loading a damaged one can crash the process."""
    content = path.read_bytes()
    if hashlib.sha256(content[:-32]).digest() != content[-32:]:
        raise ValueError(f"{path} is damaged")
    library = ctypes.PyDLL(str(path))
    text = ctypes.c_char_p.in_dll(library, "outline").value or b""
    outline = msgspec.json.decode(text.replace(_in_json(_ROOT), _in_json(root)), type=Outline)
    flags = (ctypes.c_uint8 * len(outline.lines)).in_dll(library, "blocks_run")
    return Program(library, outline, flags)


def _in_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def _build(text: str, path: Path, root: str) -> Program:
    source, outline = translate(ir.parse(text, os.path.dirname(triton.__file__) + os.sep))
    portable = msgspec.json.encode(outline).replace(_in_json(root), _in_json(_ROOT))
    quoted = "".join(f"\\{byte:o}" for byte in portable)
    source += f'\nconst char *outline = "{quoted}";\n'
    with suppress(OSError):  # A cache that cannot be used costs only time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            _compile(source, Path(folder, path.name)).replace(path)
        return _open(path, root)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return _open(_compile(source, Path(folder, path.name)), root)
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
