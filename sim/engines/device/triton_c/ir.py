"""Parse the text of Triton's IR into blocks of operations."""

import functools
import itertools
import linecache
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sim.engines.device.triton_c.errors import Untranslatable

_NAME = r"%[\w#.$-]+"
_ELEMENT = r"!tt\.ptr<[^<>]+>|(?:i|f|bf)\d\w*"
_TYPE = rf"tensor<(?:\d+x)*(?:{_ELEMENT})>|(?<![\w%])(?:{_ELEMENT})"
_STRING = r'"(?:[^"\\]|\\.)*"'


class Source(NamedTuple):
    file: str
    line: int
    function: str


@dataclass(eq=False)
class Value:
    """A scalar or a tensor. If it holds pointers, `element` is the type that they point to."""

    name: str
    shape: tuple[int, ...]
    element: str
    is_pointer: bool
    producer: "Operation | None" = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False)
class Operation:
    name: str
    """It lacks its dialect: `addi`, not `arith.addi`."""
    text: str
    """It is what follows the name."""
    operands: list[Value]
    stack: tuple[Source, ...]
    """It holds the lines of the engine's code that led here, innermost first."""
    results: list[Value] = field(default_factory=list)
    jumps: list[tuple[str, list[Value]]] = field(default_factory=list)
    region: "Block | None" = None

    @property
    def keyword(self) -> str:
        """Return the first word, such as a comparison's predicate."""
        return self.text.split()[0].rstrip(",")

    def attribute(self, name: str) -> str:
        found = re.search(rf'\b{name} = (?:"([^"]*)"|array<\w+: ([^>]*)>|([-\w]+))', self.text)
        return "".join(found.groups("")) if found else ""

    def refuse(self, what: str = "") -> Untranslatable:
        file, line, function = self.stack[0]
        return Untranslatable(
            f"{file}:{line}: {function} uses {what or f'the Triton operation {self.name!r}'}, "
            "which kvsan cannot run on a CPU"
        )


@dataclass(eq=False)
class Block:
    label: str
    parameters: list[Value]
    operations: list[Operation] = field(default_factory=list)


def width(element: str) -> int:
    """Return the bytes that one element takes in memory."""
    return max(int(re.findall(r"\d+", element)[0]) // 8, 1)


def parse(text: str, library: str) -> list[Block]:
    """Return the kernel's blocks, the entry first. Lines in the folder `library` are left out."""
    return _Parser(text, library).blocks()


@functools.cache
def _source(file: str, line: int) -> Source:
    above = reversed(linecache.getlines(file)[:line])
    names = (found[1] for text in above if (found := re.match(r"\s*def (\w+)", text)))
    return Source(file, line, next(names, "a kernel"))


def _unescape(text: str) -> str:
    def byte(found: re.Match[bytes]) -> bytes:
        return bytes.fromhex(found[1].decode()) if len(found[1]) == 2 else found[1]

    return re.sub(rb"\\([0-9A-F]{2}|.)", byte, text.encode()).decode(errors="replace")


def message(operation: Operation) -> str:
    """Return the first string that the operation quotes."""
    return _unescape(re.findall(_STRING, operation.text)[0][1:-1])


class _Parser:
    def __init__(self, text: str, library: str) -> None:
        self.library = library
        self.locations = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
        self.lines: Iterator[str] = (line.strip() for line in text.splitlines())
        self.values: dict[str, Value] = {}
        self.numbers = itertools.count()
        self.last_stack = self.stack("#loc") or (Source("", 0, "a kernel"),)

    def blocks(self) -> list[Block]:
        header = next(line for line in self.lines if line.startswith("tt.func public"))
        blocks = [Block("entry", self.parameters(header))]
        while not (line := next(self.lines)).startswith("}"):
            if line.startswith("^"):
                blocks.append(self.block(line))
            else:
                blocks[-1].operations.append(self.operation(line))
        return blocks

    def stack(self, location: str) -> tuple[Source, ...]:
        frames: list[Source] = []
        for alias, file, line in re.findall(rf"(#loc\d*)|({_STRING}):(\d+)", location):
            if alias:
                frames += self.stack(self.locations.get(alias, ""))
            elif not (path := _unescape(file[1:-1])).startswith(self.library):
                frames.append(_source(path, int(line)))
        return tuple(frames)

    def define(self, name: str, kind: str) -> Value:
        sizes = re.match(r"tensor<((?:\d+x)*)", kind)
        shape = tuple(map(int, sizes[1].split("x")[:-1])) if sizes else ()
        element = re.findall(r"(?:i|f|bf)\d\w*", kind)[0]
        self.values[name] = Value(f"v{next(self.numbers)}", shape, element, "!tt.ptr" in kind)
        return self.values[name]

    def parameters(self, line: str) -> list[Value]:
        return [self.define(*found) for found in re.findall(rf"({_NAME}): ({_TYPE})", line)]

    def block(self, line: str) -> Block:
        return Block(re.findall(r"\w+", line)[0], self.parameters(line))

    def uses(self, text: str, operation: Operation) -> list[Value]:
        names = re.findall(_NAME, text)
        if not all(name in self.values for name in names):
            raise operation.refuse()
        return [self.values[name] for name in names]

    def operation(self, line: str) -> Operation:
        results, name, text = re.findall(r'^(?:(%[^=]+) = )?"?\w+\.([\w.]+)"?(.*)', line)[0]
        operation = Operation(name, text, [], self.last_stack)
        last = text
        if text.endswith("{"):
            if name not in ("reduce", "scan"):
                raise operation.refuse()
            operation.region = self.block(next(self.lines))
            while not (last := next(self.lines)).startswith("}"):
                if last.startswith("^"):
                    raise operation.refuse("a branch in a combining function")
                operation.region.operations.append(self.operation(last))
        last, _, location = last.rpartition(" loc(")
        self.last_stack = operation.stack = self.stack(location) or self.last_stack
        plain = re.sub(_STRING, "", text)
        operation.operands = self.uses(plain, operation)
        for label, passed in re.findall(r"\^(\w+)(\([^)]*\))?", plain):
            operation.jumps.append((label, self.uses(passed, operation)))
        if results:
            self.define_results(operation, results, last.rpartition(" : ")[2])
        return operation

    def define_results(self, operation: Operation, results: str, signature: str) -> None:
        name, _, count = results.partition(":")
        names = [f"{name}#{i}" for i in range(int(count))] if count else results.split(", ")
        if operation.keyword in ("true", "false"):
            signature = "i1"
        kinds = re.findall(_TYPE, signature.rpartition("->")[2])
        if not kinds or "tensordesc" in signature or "ptr<tensor" in signature:
            raise operation.refuse()
        if operation.name == "addptr":
            kinds = kinds[:1]
        for name, kind in zip(names, (kinds * len(names))[-len(names) :], strict=True):
            value = self.define(name, kind)
            value.producer = operation
            operation.results.append(value)
        if operation.name in ("cmpi", "cmpf"):
            value.element = "i1"
        if operation.name in ("cmpi", "load"):
            value.is_pointer = False
