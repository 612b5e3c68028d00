"""Note which lines of vLLM run, in Python and in its Triton kernels."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from sim.engines.device.triton_c import lines_run
from sim.engines.vllm.coverage import SCHEDULER, Coverage, Lines, part_of


class Statements(NamedTuple):
    of_line: dict[int, int]
    """Each line inside a function has the first line of the statement that it is part of."""
    at_import: frozenset[int]


class Tracer:
    """It leaves a function alone once all of its lines have run, which keeps it cheap."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._missing: dict[CodeType, set[int]] = {}
        self._reached: dict[str, set[int]] = defaultdict(set)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)

    def coverage(self) -> Coverage:
        reached, files = defaultdict(set, lines_run()), {}
        for file, lines in self._reached.items():
            reached[file] = reached[file] | lines
        imported = {
            getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
        }
        for path in {*map(Path, reached), *self._folder.glob("v1/core/**/*.py")}:
            if (part := self._part(str(path))) is None:
                continue
            of_line, at_import = _statements(path)
            inside = {of_line[line] for line in reached[str(path)] if line in of_line}
            if inside or part == SCHEDULER:
                done = frozenset(inside | at_import if str(path) in imported else inside)
                files[str(path.relative_to(self._folder))] = Lines(
                    done, len(at_import | {*of_line.values()})
                )
        return Coverage(files)

    def _part(self, file: str) -> str | None:
        lead = f"{self._folder}/"
        return part_of(file.removeprefix(lead)) if file.startswith(lead) else None

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if (missing := self._missing.get(code)) is None:
            lines = (line for *_, line in code.co_lines() if line and line != code.co_firstlineno)
            missing = self._missing[code] = set(lines if self._part(code.co_filename) else ())
        return self._on_line if missing else None

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_lineno in (missing := self._missing[frame.f_code]):
            missing.remove(frame.f_lineno)
            self._reached[frame.f_code.co_filename].add(frame.f_lineno)
        return self._on_line


@cache
def _statements(path: Path) -> Statements:
    of_line: dict[int, int] = {}
    at_import = set()

    def visit(node: ast.AST, is_inside: bool) -> None:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.stmt) and not is_docstring:
            if is_inside:  # The statements that it holds then take their own lines back.
                of_line.update(
                    dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), node.lineno)
                )
            else:
                at_import.add(node.lineno)
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                visit(child, is_inside or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))

    visit(ast.parse(path.read_bytes()), False)
    return Statements(of_line, frozenset(at_import))
