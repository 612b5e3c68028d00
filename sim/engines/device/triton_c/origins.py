"""Follow each pointer back to the arguments that it can come from."""

from collections import defaultdict

from sim.engines.device.triton_c.ir import Block, Value

INTEGER = -1
"""It is the origin of a pointer that is made from an integer, which may lead to any tensor."""

_KEEP_A_DISTANCE = {"splat", "broadcast", "expand_dims", "reshape", "divsi", "select"}


def origins(blocks: list[Block]) -> dict[Value, set[int]]:
    """Number the pointer arguments from 0, and give each pointer the numbers of its origins."""
    found: dict[Value, set[int]] = defaultdict(set)
    arguments = [value for value in blocks[0].parameters if value.is_pointer]
    for number, value in enumerate(arguments):
        found[value].add(number)
    parameters = {block.label: block.parameters for block in blocks}
    flows: list[tuple[Value, Value]] = []
    for operation in (operation for block in blocks for operation in block.operations):
        for label, passed in operation.jumps:
            flows += zip(passed, parameters[label], strict=True)
        for result in (result for result in operation.results if result.is_pointer):
            pointers = [operand for operand in operation.operands if operand.is_pointer]
            flows += [(pointer, result) for pointer in pointers]
            hops = operation.name == "addptr" and _may_be_a_distance(operation.operands[1])
            if hops or operation.name == "int_to_ptr":
                found[result].add(INTEGER)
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
