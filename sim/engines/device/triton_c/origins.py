"""Follow each pointer back to where it can come from."""

from collections import defaultdict
from enum import IntEnum
from typing import NamedTuple

from sim.engines.device.triton_c.ir import Block, Operation, Value

_KEEP_A_DISTANCE = {"splat", "broadcast", "expand_dims", "reshape", "divsi", "select"}


class Kind(IntEnum):
    ARGUMENT = 0
    """The pointer may reach that argument's storage."""
    INTEGER = 1
    """It is made from an integer, and may reach any live tensor."""
    HOP = 2
    """An entry of a table was added to it. That is an index, or the distance to another tensor;
    it counts as a distance only if the sum is the very address of a live tensor."""


class Origin(NamedTuple):
    kind: Kind
    number: int = 0
    """It counts the kernel's pointer arguments, or its hops."""


def hops(blocks: list[Block]) -> dict[Operation, int]:
    """Number the additions that may lead from one tensor to another."""
    found = (
        operation
        for block in blocks
        for operation in block.operations
        if operation.name == "addptr" and _may_be_a_distance(operation.operands[1])
    )
    return {operation: number for number, operation in enumerate(found)}


def origins(blocks: list[Block]) -> dict[Value, set[Origin]]:
    found: dict[Value, set[Origin]] = defaultdict(set)
    arguments = [value for value in blocks[0].parameters if value.is_pointer]
    for number, value in enumerate(arguments):
        found[value].add(Origin(Kind.ARGUMENT, number))
    for operation, number in hops(blocks).items():
        found[operation.results[0]].add(Origin(Kind.HOP, number))
    parameters = {block.label: block.parameters for block in blocks}
    flows: list[tuple[Value, Value]] = []
    for operation in (operation for block in blocks for operation in block.operations):
        for label, passed in operation.jumps:
            flows += zip(passed, parameters[label], strict=True)
        for result in (result for result in operation.results if result.is_pointer):
            flows += [(operand, result) for operand in operation.operands if operand.is_pointer]
            if operation.name == "int_to_ptr":
                found[result].add(Origin(Kind.INTEGER))
    while not all(found[old] <= found[new] for old, new in flows):
        for old, new in flows:
            found[new] |= found[old]
    return found


def _may_be_a_distance(offset: Value) -> bool:
    """Tell whether the offset is a 64-bit entry of a table, which no stride has multiplied."""
    producer = offset.producer
    if offset.element != "i64" or producer is None:
        return False
    if producer.name in _KEEP_A_DISTANCE:
        return any(map(_may_be_a_distance, producer.operands))
    return producer.name == "load"
