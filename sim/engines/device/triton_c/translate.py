"""Translate a kernel's blocks into one C function, which runs one program of the grid.

A tensor that is a formula of other values gets no array. Its elements are computed in the loop
that uses them, behind the mask if there is one, so a lane that is masked off costs little.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sim.engines.device.triton_c import formulas
from sim.engines.device.triton_c.formulas import c_type
from sim.engines.device.triton_c.ir import Block, Operation, Source, Value, message, width
from sim.engines.device.triton_c.origins import Origin, hops, origins
from sim.engines.device.triton_c.prelude import PRELUDE

_MAX_DEPTH = 64  # A longer chain of formulas is cut by an array.
_BLOCK_COST = 32
_NO_EFFECT = {
    "barrier",
    "intr.assume",
    "print",
    "grid_dependency_wait",
    "grid_dependency_launch_dependents",
}
_SAME_ORDER = {"splat", "unsplat", "reshape", "expand_dims"}
_NEW_ORDER = {"broadcast", "trans", "split", "gather"}
_OF_TWO = {"join", "cat"}


@dataclass(frozen=True)
class Site:
    """A place at which a kernel can stop: an access, an assertion or the start of a block."""

    source: Source
    width: int = 0
    is_load: bool = False
    is_store: bool = False
    origins: tuple[Origin, ...] = ()
    message: str = ""


@dataclass(frozen=True)
class Outline:
    """What Python needs to know about a compiled kernel."""

    sites: list[Site]
    lines: list[list[Source]]
    """It holds the source lines of each block."""


def translate(blocks: list[Block]) -> tuple[str, Outline]:
    """Return the kernel's C source, and what its numbers of sites and blocks stand for."""
    writer = _Writer(blocks)
    for number, block in enumerate(blocks):
        writer.block(number, block)
    source = [
        f"enum {{ NUM_SITES = {len(writer.sites)}, NUM_BLOCKS = {len(blocks)} }};",
        f"enum {{ NUM_HOPS = {len(writer.hops)} }};",
        PRELUDE,
        "static const struct site sites[NUM_SITES] = {",
        *map(_initializer, writer.sites),
        "};",
        "static void program(const u64 *arguments, u32 x, u32 y, u32 z) {",
        *writer.declarations,
        *writer.code,
        "}",
    ]
    return "\n".join(source), Outline(writer.sites, [sorted(set(_lines(b))) for b in blocks])


def _initializer(site: Site) -> str:
    pairs = "".join(f"{{{kind.name}, {number}}}, " for kind, number in site.origins)
    array = f"(const struct origin[]){{{pairs}}}" if pairs else "0"
    return f"{{{site.width}, {site.is_store:d}, {len(site.origins)}, {array}}},"


def _lines(block: Block) -> Iterator[Source]:
    for operation in block.operations:
        if operation.name != "constant":  # Triton moves those to the entry.
            yield from operation.stack
        if operation.region:
            yield from _lines(operation.region)


def _coordinates(index: str, shape: tuple[int, ...]) -> list[str]:
    return [f"({index} / {math.prod(shape[d + 1 :])} % {size})" for d, size in enumerate(shape)]


def _flat(coordinates: list[str], shape: tuple[int, ...]) -> str:
    terms = [
        f"{coordinates[d]} * {math.prod(shape[d + 1 :])}" for d, n in enumerate(shape) if n > 1
    ]
    return " + ".join(terms) or "0"


class _Writer:
    def __init__(self, blocks: list[Block]) -> None:
        self.parameters = {block.label: block.parameters for block in blocks}
        self.origins, self.hops = origins(blocks), hops(blocks)
        self.declarations: list[str] = []
        self.code: list[str] = []
        self.sites: list[Site] = []
        self.depths: dict[Value, int] = {}
        """It holds the tensors that have no array, and how many formulas deep each is."""
        self.computed: dict[tuple[Value, str], str] = {}
        """It holds the elements that have a C name in the present scope."""
        self.numbers = itertools.count()
        self.cost = 0
        for value in itertools.chain(*self.parameters.values()):
            self.declare(value)
        for i, value in enumerate(blocks[0].parameters, start=3):
            word = f"arguments[{i}]"
            if not value.is_pointer and value.element[0] != "i":
                word = f"BITCAST(u64, f64, {word})"
            self.code.append(f"{value.name} = {formulas.as_kept(value, word)};")

    def declare(self, value: Value) -> None:
        plain = f"{c_type(value)} {value.name}"
        self.declarations.append(f"static {plain}[{value.size}];" if value.shape else f"{plain};")

    def site(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def let(self, kind: str, code: str) -> str:
        name = f"t{next(self.numbers)}"
        self.code.append(f"{kind} {name} = {code};")
        return name

    def put(self, value: Value, index: str, code: str) -> None:
        self.code.append(f"{value.name}{f'[{index}]' if value.shape else ''} = {code};")

    @contextmanager
    def scope(self, opening: str = "") -> Iterator[None]:
        outer = self.computed.copy()
        self.code.append(opening + " {")
        yield
        self.code.append("}")
        self.computed = outer

    @contextmanager
    def loop(self, count: int) -> Iterator[str]:
        index = f"n{next(self.numbers)}"
        self.cost += count
        with self.scope(f"for (u32 {index} = 0; {index} < {count}; {index}++)" * (count > 1)):
            yield index if count > 1 else "0"

    def element(self, value: Value, index: str) -> str:
        """Return a C name for one element, after writing the code that computes it."""
        if value not in self.depths:
            return f"{value.name}[{index}]" if value.shape else value.name
        if (value, index) not in self.computed:
            self.computed[value, index] = self.let(c_type(value), self.compute(value, index))
        return self.computed[value, index]

    def compute(self, value: Value, index: str) -> str:
        operation = value.producer
        assert operation is not None
        operands = operation.operands
        if operation.name in _SAME_ORDER:
            return self.element(operands[0], index)
        if operation.name in _OF_TWO:
            half = operands[0].size
            joins = operation.name == "join"
            inner = self.let("u32", f"{index} / 2" if joins else f"{index} % {half}")
            first, second = (self.element(operand, inner) for operand in operands)
            return f"{index} {'% 2' if joins else f'>= {half}'} ? {second} : {first}"
        if operation.name in _NEW_ORDER:
            return self.element(operands[0], self.let("u32", self.moved(operation, value, index)))
        code = formulas.formula(operation, [self.element(o, index) for o in operands], index)
        return f"landings[{self.hops[operation]}] = {code}" if operation in self.hops else code

    def moved(self, operation: Operation, value: Value, index: str) -> str:
        """Return the index in the first operand from which an element comes."""
        shape, coordinates = operation.operands[0].shape, _coordinates(index, value.shape)
        if operation.name == "split":
            return f"2 * {index} + {operation.results.index(value)}"
        if operation.name == "trans":
            order = [int(axis) for axis in operation.attribute("order").split(",")]
            coordinates = [coordinates[order.index(axis)] for axis in range(len(order))]
        if operation.name == "gather":
            axis = int(operation.attribute("axis"))
            coordinates[axis] = f"({self.element(operation.operands[1], index)} % {shape[axis]})"
        return _flat(coordinates, shape)

    def block(self, number: int, block: Block) -> None:
        site, start = self.site(Site(block.operations[-1].stack[0])), len(self.code)
        self.cost = _BLOCK_COST
        for operation in block.operations:
            self.statement(operation)
        self.code.insert(start, f"{block.label}: ENTER({number}, {site}, {self.cost})")

    def statement(self, operation: Operation) -> None:
        match operation.name:
            case "return":
                self.code.append("return;")
            case "br":
                self.jump("", *operation.jumps[0])
            case "cond_br":
                self.jump(f"if ({operation.operands[0].name})", *operation.jumps[0])
                self.jump("", *operation.jumps[1])
            case "load" | "store" | "atomic_rmw" | "atomic_cas":
                self.access(operation)
            case "reduce" | "scan":
                self.fold(operation)
            case "histogram":
                self.histogram(operation)
            case "dot":
                self.dot(operation)
            case "assert":
                site = self.site(Site(operation.stack[0], message=message(operation)))
                with self.loop(operation.operands[0].size) as i:
                    holds = self.element(operation.operands[0], i)
                    self.code.append(f"if (!{holds}) {{ fail(ASSERTION, {site}); return; }}")
            case "elementwise_inline_asm":
                if not message(operation).lstrip().startswith("griddepcontrol."):
                    raise operation.refuse("inline assembly")
                for result in operation.results:
                    self.declare(result)
            case name if name not in _NO_EFFECT:
                self.pure(operation)

    def pure(self, operation: Operation) -> None:
        if not operation.results:
            raise operation.refuse()
        if operation.name not in _SAME_ORDER | _NEW_ORDER | _OF_TWO:
            # An unknown operation may have an effect, so it is refused even if nothing uses it.
            formulas.formula(operation, [operand.name for operand in operation.operands], "0")
        depth = 1 + max((self.depths.get(operand, 0) for operand in operation.operands), default=0)
        for result in operation.results:
            if result.shape and depth < _MAX_DEPTH:
                self.depths[result] = depth
                continue
            self.declare(result)
            with self.loop(result.size) as i:
                self.put(result, i, self.compute(result, i))

    def jump(self, condition: str, label: str, passed: list[Value]) -> None:
        """Pass values to a block. They may depend on its parameters, so all are computed first."""
        moves = zip(passed, self.parameters[label], strict=True)
        with self.scope(condition):
            copies = []
            for old, new in (move for move in moves if move[0] is not move[1]):
                copy = Value(f"t{next(self.numbers)}", new.shape, new.element, new.is_pointer)
                self.declare(copy)
                with self.loop(copy.size) as i:
                    self.put(copy, i, self.element(old, i))
                copies.append((copy, new))
            for copy, new in copies:
                with self.loop(copy.size) as i:
                    self.put(new, i, self.element(copy, i))
            self.code.append(f"goto {label};")

    def access(self, operation: Operation) -> None:
        pointer, *rest = operation.operands
        num_data = {"load": 0, "atomic_cas": 2}.get(operation.name, 1)
        data, mask, other = rest[:num_data], rest[num_data : num_data + 1], rest[num_data + 1 :]
        result = operation.results[0] if operation.results else None
        size, sources = width(pointer.element), tuple(sorted(self.origins[pointer]))
        site = self.site(Site(operation.stack[0], size, bool(result), bool(data), sources))
        if result:
            self.declare(result)
        if result and mask:
            with self.loop(pointer.size) as i:
                self.put(result, i, self.element(other[0], i) if other else "0")
        with (
            self.loop(pointer.size) as i,
            self.scope(f"if ({self.element(mask[0], i)})" if mask else ""),
        ):
            address = self.element(pointer, i)
            self.code.append(f"CHECK({site}, {address}, {size})")
            place = f"AT({c_type(result or data[0])}, {address})"
            if result:
                self.put(result, i, place)
            if data:
                self.code.append(f"{place} = {self.stored(operation, place, i)};")

    def stored(self, operation: Operation, old: str, index: str) -> str:
        data = operation.operands[1]
        new = self.element(data, index)
        if operation.name == "atomic_cas":
            kind, bits = c_type(data), f"u{8 * width(data.element)}"
            same = f"BITCAST({kind}, {bits}, {old}) == BITCAST({kind}, {bits}, {new})"
            return f"{same} ? {self.element(operation.operands[2], index)} : {old}"
        if operation.name == "store" or operation.keyword == "exch":
            return new
        return formulas.combine(formulas.ATOMICS[operation.keyword], data, old, new)

    def fold(self, operation: Operation) -> None:
        """Write a reduction or a scan, with the kernel's own combining function."""
        region, operands = operation.region, operation.operands
        assert region is not None
        axis, shape = int(operation.attribute("axis")), operands[0].shape
        length, inner = shape[axis], math.prod(shape[axis + 1 :])
        totals, items = region.parameters[: len(operands)], region.parameters[len(operands) :]
        for value in (*region.parameters, *operation.results):
            self.declare(value)
        self.cost += operands[0].size
        with self.loop(operands[0].size // length) as row, self.loop(length) as step:
            along = f"{length - 1} - {step}" if operation.attribute("reverse") == "true" else step
            i = self.let(
                "u32", f"({row} / {inner} * {length} + {along}) * {inner} + {row} % {inner}"
            )
            for item, operand in zip(items, operands, strict=True):
                self.put(item, "", self.element(operand, i))
            with self.scope(f"if ({step})"):
                for inside in region.operations[:-1]:
                    self.statement(inside)
                combined = [self.let(c_type(v), v.name) for v in region.operations[-1].operands]
                for item, name in zip(items, combined, strict=True):
                    self.put(item, "", name)
            for total, item, result in zip(totals, items, operation.results, strict=True):
                self.put(total, "", item.name)
                self.put(result, i if operation.name == "scan" else row, item.name)

    def histogram(self, operation: Operation) -> None:
        (values, *mask), counts = operation.operands, operation.results[0]
        self.declare(counts)
        with self.loop(counts.size) as i:
            self.put(counts, i, "0")
        with self.loop(values.size) as i:
            value, counted = self.element(values, i), self.element(mask[0], i) if mask else "1"
            self.code.append(f"if ({counted} && {value} < {counts.size}) {counts.name}[{value}]++;")

    def dot(self, operation: Operation) -> None:
        (left, right, start), result = operation.operands, operation.results[0]
        (rows, depth), columns = left.shape[-2:], right.shape[-1]
        number = formulas.signed if result.element[0] == "i" else formulas.as_number
        self.declare(result)
        self.cost += result.size * depth
        with self.loop(result.size) as i:
            total = self.let("f64", number(start, self.element(start, i)))
            with self.loop(depth) as k:
                row = f"{i} / {rows * columns} * {depth} + {k}"
                a = self.element(left, self.let("u32", f"{i} / {columns} * {depth} + {k}"))
                b = self.element(right, self.let("u32", f"({row}) * {columns} + {i} % {columns}"))
                self.code.append(f"{total} += (f64){number(left, a)} * {number(right, b)};")
            rounded = f"(i64){total}" if result.element[0] == "i" else total
            self.put(result, i, formulas.as_kept(result, rounded))
