"""Divide a Python file into statements, and its functions into basic blocks."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

AT_IMPORT = 0
"""What lies outside any function belongs to this block."""
FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
_BODIES = "body", "orelse", "finalbody", "handlers", "cases"
_JUMPS = ast.Return, ast.Continue, ast.Break, ast.Raise


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    block: int
    """It is the line of the statement with which its basic block begins."""
    function: int
    """It is the line of the outermost function around it, or `AT_IMPORT`."""
    begins_block: bool
    siblings: list[ast.stmt]


def statements_of(tree: ast.Module) -> list[Statement]:
    """List all statements but docstrings, each before those that it holds."""
    found: list[Statement] = []

    def visit(body: list[ast.stmt], function: int) -> bool:
        """Return whether control may leave the body before its end."""
        block, begins, may_leave = AT_IMPORT, function != AT_IMPORT, False
        for node in body:
            if is_docstring(node):
                continue
            block = node.lineno if begins else block
            found.append(Statement(node, block, function, begins, body))
            is_function = isinstance(node, FUNCTIONS)
            inner = function or node.lineno * is_function
            leaves = [visit(one, inner) for one in bodies_of(node)]
            jumps = isinstance(node, _JUMPS) or (any(leaves) and not is_function)
            begins, may_leave = jumps and function != AT_IMPORT, may_leave or jumps
        return may_leave

    visit(tree.body, AT_IMPORT)
    return found


def is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def bodies_of(node: ast.stmt) -> Iterator[list[ast.stmt]]:
    for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        for name in ("body", "orelse", "finalbody"):
            if body := getattr(holder, name, None):
                yield body


def head_of(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the children of a statement but for the statements that it holds."""
    for name, value in ast.iter_fields(node):
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, ast.AST) and name not in _BODIES:
                yield part


def own_parts(node: ast.stmt) -> Iterator[ast.AST]:
    return (one for part in head_of(node) for one in ast.walk(part))


def by_line(statements: list[Statement]) -> dict[int, Statement | None]:
    """Give each line the innermost statement that it is part of, and a docstring's lines None."""
    found: dict[int, Statement | None] = {}
    for one in statements:
        found |= dict.fromkeys(_lines(one.node), one)
        for body in bodies_of(one.node):
            for inner in body:  # All but docstrings take their lines back.
                found |= dict.fromkeys(_lines(inner))
    return found


def _lines(node: ast.stmt) -> range:
    first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or node.lineno) + 1)
