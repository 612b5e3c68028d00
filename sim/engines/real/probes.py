"""Import an engine so that its KV code notes which of its basic blocks run.

A probe goes into the bytecode at the head of each block, as a compiler's coverage option puts one.
The source, its line numbers and what it does stay the same. Triton kernels have their own probes.
"""

import ast
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from hashlib import blake2b
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from sim.cache import cache_folder
from sim.engines.real import statements
from sim.engines.real.child import ALSO_TRACED
from sim.engines.real.coverage import Blocks, Coverage, Lines
from sim.engines.real.project import Project
from sim.engines.real.statements import AT_IMPORT, Statement, by_line, statements_of

_PROBE = "_kvsan_block_runs"


class ByContent(SourceFileLoader):
    """Bytecode is kept under a digest of its source, so a new checkout compiles only its change."""

    variant = b""

    def get_code(self, name: str) -> CodeType | None:
        self._source = super().get_data(self.path)
        digest = blake2b(self.variant + self._source, digest_size=16).hexdigest()
        self._bytecode = str(cache_folder("python") / f"{digest}.{sys.implementation.cache_tag}")
        return super().get_code(name)

    def path_stats(self, path: str) -> dict[str, int]:
        return {"mtime": 0, "size": len(self._source)}

    def get_data(self, path: str) -> bytes:
        return super().get_data(self._bytecode if path.endswith(".pyc") else path)

    def set_data(self, path: str, data: Any, **options: Any) -> None:
        super().set_data(self._bytecode, data, **options)


class _WithProbes(ByContent):
    variant = Path(__file__).read_bytes() + Path(statements.__file__).read_bytes()
    ran: set[int]

    def source_to_code(self, data: Any, path: Any, **options: Any) -> CodeType:  # type: ignore[override]
        tree = ast.parse(data, path)
        for one in statements_of(tree):
            if one.begins_block:
                call = ast.Call(ast.Name(_PROBE, ast.Load()), [ast.Constant(one.block)], [])
                probe = ast.fix_missing_locations(ast.copy_location(ast.Expr(call), one.node))
                one.siblings.insert(one.siblings.index(one.node), probe)
        return super().source_to_code(tree, path, **options)

    def exec_module(self, module: ModuleType) -> None:
        setattr(module, _PROBE, self.ran.add)
        self.ran.add(AT_IMPORT)
        super().exec_module(module)


class Importer(MetaPathFinder):
    """It stands first among Python's finders from the moment at which it is made."""

    def __init__(self, project: Project, traces: bool) -> None:
        self._project, self._traces = project, traces
        self._also = os.environ.get(ALSO_TRACED, "").split(os.pathsep)
        self._recent: defaultdict[str, set[int]] = defaultdict(set)
        self._earlier: defaultdict[str, set[int]] = defaultdict(set)
        self.kernel_lines: Callable[[], dict[str, set[int]]] = dict
        """It returns the lines of kernels that have run since it was last called."""
        sys.meta_path.insert(0, self)

    @property
    def folder(self) -> str:
        return os.path.dirname(sys.modules[self._project.package].__file__ or "")

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(f"{self._project.package}."):
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            if file := self._traced(spec.origin):
                spec.loader = _WithProbes(name, spec.origin)
                spec.loader.ran = self._recent[file]
            else:
                spec.loader = ByContent(name, spec.origin)
        return spec

    def recent_blocks(self) -> Blocks:
        for path, lines in self.kernel_lines().items():
            if file := self._traced(path):
                inside = filter(None, map(_statement_at(path).get, lines))
                self._recent[file].update(one.block for one in inside)
        found = {file: frozenset(blocks) for file, blocks in self._recent.items() if blocks}
        for file, blocks in found.items():
            self._earlier[file] |= blocks
            self._recent[file].clear()
        return found

    def coverage(self) -> Coverage:
        self.recent_blocks()
        parts, folder, files = self._project.parts, Path(self.folder), {}
        whole = {
            str(path.relative_to(folder))
            for pattern in next(iter(parts.values()))
            for path in folder.glob(pattern.replace("/*", "/**/*"))
            if path.suffix == ".py"
        }
        for file in whole | {file for file, ran in self._earlier.items() if ran - {AT_IMPORT}}:
            if (part := self._project.part_of(file)) and part not in self._project.stood_in_for:
                every = _blocks_of_lines(folder / file)
                ran = (line for line, block in every.items() if block in self._earlier[file])
                files[file] = Lines(part, frozenset(ran), len(every))
        return Coverage(files, tuple(parts))

    def _traced(self, path: str) -> str | None:
        file = path.removeprefix(self.folder + os.sep)
        is_wanted = file != path and (file in self._also or self._project.part_of(file))
        return file if self._traces and is_wanted else None


@cache
def _statement_at(path: str) -> dict[int, Statement | None]:
    return by_line(statements_of(ast.parse(Path(path).read_bytes())))


@cache
def _blocks_of_lines(path: Path) -> dict[int, int]:
    return {one.node.lineno: one.block for one in statements_of(ast.parse(path.read_bytes()))}
