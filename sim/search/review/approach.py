"""Find the blocks that a run passes on its way to a statement, so that a search can near it."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from sim.engines.real.statements import AT_IMPORT, FUNCTIONS, Statement, bodies_of, own_parts


class Approaches:
    """It looks no further than one file."""

    def __init__(self, statements: list[Statement]) -> None:
        by_node = {one.node: one for one in statements}
        self._parents = {
            by_node[inner]: one
            for one in statements
            for body in bodies_of(one.node)
            for inner in body
            if inner in by_node
        }
        self._setters: defaultdict[tuple[int, str], list[Statement]] = defaultdict(list)
        self._callers: defaultdict[str, list[Statement]] = defaultdict(list)
        for one in statements:
            for part in own_parts(one.node):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    self._setters[one.function, part.id].append(one)
                elif isinstance(part, ast.Call):
                    self._callers[ast.unparse(part.func).rpartition(".")[2]].append(one)

    def to(self, target: Statement) -> set[int]:
        """Give its block, those around it, those that set what their conditions test, and calls."""
        *inner, outermost = way = [*self._outwards(target)]
        conditions = (one.node.test for one in inner if isinstance(one.node, ast.If | ast.While))
        tested = {getattr(part, "id", "") for one in conditions for part in ast.walk(one)}
        way += [one for name in tested for one in self._setters[target.function, name]]
        if isinstance(outermost.node, FUNCTIONS):
            way += [one for at in self._callers[outermost.node.name] for one in self._outwards(at)]
        return {one.block for one in way} - {AT_IMPORT}

    def _outwards(self, one: Statement) -> Iterator[Statement]:
        """Yield a statement and those around it, up to its outermost function."""
        yield one
        while one.function != AT_IMPORT:
            yield (one := self._parents[one])
