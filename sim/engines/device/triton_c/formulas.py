"""Write one element of an elementwise operation as a C expression.

An integer is unsigned in C, whatever its sign in the kernel. A pointer is a 64-bit integer. A float
of fewer than 32 bits is kept as its bits, so that moving it changes none.
"""

import re

from sim.engines.device.triton_c.ir import Operation, Value, width

# For each: the bits of the exponent and of the mantissa, the bias, and the largest finite code.
_NARROW_FLOATS = {
    "f16": "5, 10, 15, 0x7BFF",
    "bf16": "8, 7, 127, 0x7F7F",
    "f8E4M3FN": "4, 3, 7, 0x7E",
    "f8E5M2": "5, 2, 15, 0x7B",
}

# a, b and c are the operands; A and B are the same with a sign. N is the result's number of bits.
# A GPU does not trap in a division, and a shift by N or more moves every bit out.
_ARITHMETIC = {
    "addi addf": "a + b",
    "subi subf": "a - b",
    "muli mulf": "a * b",
    "divf precise_divf fdividef div": "a / b",
    "divsi": "B == -1 ? -a : B ? A / B : -1",
    "remsi": "B == -1 ? 0 : B ? A % B : -1",
    "divui": "b ? a / b : -1",
    "remui": "b ? a % b : -1",
    "remf": "__builtin_fmod(a, b)",
    "andi": "a & b",
    "ori": "a | b",
    "xori": "a ^ b",
    "shli": "b < N ? a << b : 0",
    "shrui": "b < N ? a >> b : 0",
    "shrsi": "A >> (b < N ? b : N - 1)",
    "mulhiui": "(unsigned __int128)a * b >> N",
    "minsi": "A < B ? a : b",
    "maxsi": "A > B ? a : b",
    "minui": "a < b ? a : b",
    "maxui": "a > b ? a : b",
    "minnumf": "a < b || b != b ? a : b",
    "maxnumf": "a > b || b != b ? a : b",
    "minimumf": "a < b || a != a ? a : b",
    "maximumf": "a > b || a != a ? a : b",
    "negf": "-a",
    "absi abs llabs": "A < 0 ? -a : a",
    "absf": "__builtin_fabs(a)",
    "precise_sqrt": "__builtin_sqrt(a)",
    "rsqrt": "1 / __builtin_sqrt(a)",
    "rcp": "1 / a",
    "isnan": "a != a",
    "isinf": "__builtin_isinf(a) != 0",
    "finite isfinite": "__builtin_isfinite(a) != 0",
    "signbit": "__builtin_signbit(a) != 0",
    "popc popcll": "__builtin_popcountll(a)",
    "ffs ffsll": "__builtin_ffsll(a)",
    "clz clzll": "a ? __builtin_clzll(a) - 64 + 8 * sizeof a : 8 * sizeof a",
    "extsi sitofp": "A",
    "extui trunci uitofp extf truncf fp_to_fp int_to_ptr ptr_to_int": "a",
    "fptosi": "to_signed(a, N)",
    "fptoui": "to_unsigned(a, N)",
    "llrint": "to_signed(__builtin_rint(a), N)",
}
_LIBM = {
    "a": "exp exp2 exp10 expm1 log log2 log10 log1p sqrt cbrt sin cos tan asin acos atan sinh cosh "
    "tanh erf erfc floor ceil trunc round rint nearbyint lgamma",
    "a, b": "pow fmod atan2 hypot copysign fmin fmax",
    "a, b, c": "fma",
}
_FORMULAS = {name: formula for names, formula in _ARITHMETIC.items() for name in names.split()} | {
    name: f"__builtin_{name}({operands})"
    for operands, names in _LIBM.items()
    for name in names.split()
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

ATOMICS = {
    "add": "addi",
    "fadd": "addf",
    "and": "andi",
    "or": "ori",
    "xor": "xori",
    "max": "maxsi",
    "min": "minsi",
    "umax": "maxui",
    "umin": "minui",
}


def c_type(value: Value) -> str:
    if value.is_pointer:
        return "u64"
    return value.element if value.element in ("f32", "f64") else f"u{8 * width(value.element)}"


def signed(value: Value, code: str) -> str:
    return f"(-{code})" if value.element == "i1" else f"((i{8 * width(value.element)}){code})"


def as_number(value: Value, code: str) -> str:
    """Turn what is kept for this value into something that C can compute with."""
    layout = None if value.is_pointer else _NARROW_FLOATS.get(value.element)
    return f"widen({code}, {layout})" if layout else code


def as_kept(value: Value, code: str, toward_zero: bool = False) -> str:
    """Round or cut the result of a computation to this value's type."""
    if value.is_pointer:
        return code
    if layout := _NARROW_FLOATS.get(value.element):
        return f"narrow({code}, {layout}, {toward_zero:d})"
    return f"({code}) & 1" if value.element == "i1" else code


def formula(operation: Operation, operands: list[str], index: str) -> str:
    """Return the element at `index`, given the C names of the operands' elements there."""
    result = operation.results[0]
    match operation.name:
        case "constant":
            return _constant(operation)
        case "poison":
            return "0"
        case "make_range":
            return f"{operation.attribute('start')} + {index}"
        case "get_program_id":
            return operation.keyword
        case "get_num_programs":
            return f"arguments[{'xyz'.index(operation.keyword)}]"
        case "addptr":
            offset = signed(operation.operands[1], operands[1])
            return f"{operands[0]} + (u64){offset} * {width(result.element)}"
        case "bitcast":
            return f"BITCAST({c_type(operation.operands[0])}, {c_type(result)}, {operands[0]})"
        case "select":
            return "{} ? {} : {}".format(*operands)
    _require_known_floats(operation)
    code = _fill(_template(operation), operation.operands, operands, result)
    return as_kept(result, code, operation.attribute("rounding") == "rtz")


def combine(name: str, value: Value, left: str, right: str) -> str:
    """Apply a binary operation to two elements of this value's type."""
    return as_kept(value, _fill(_FORMULAS[name], [value, value], [left, right], value))


def _require_known_floats(operation: Operation) -> None:
    for value in (*operation.operands, *operation.results):
        if not (value.is_pointer or value.element in _NARROW_FLOATS or value.element[1:].isdigit()):
            raise operation.refuse(f"arithmetic on {value.element}")


def _fill(template: str, values: list[Value], operands: list[str], result: Value) -> str:
    def operand(found: re.Match[str]) -> str:
        if found[0] == "N":
            return str(64 if result.is_pointer else 8 * width(result.element))
        i = "abc".index(found[0].lower())
        return (signed if found[0].isupper() else as_number)(values[i], operands[i])

    return re.sub(r"\b[abcABN]\b", operand, template)


def _template(operation: Operation) -> str:
    if operation.name in ("cmpi", "cmpf"):
        return _comparison(operation.name == "cmpf", operation.keyword)
    if operation.name == "clampf":
        clamped = "__builtin_fmin(__builtin_fmax(a, b), c)"
        return (
            f"a != a ? a : {clamped}" if operation.attribute("propagateNan") == "all" else clamped
        )
    if operation.name == "extern_elementwise":
        symbol = operation.attribute("symbol")
        name = symbol.removeprefix("__nv_").removeprefix("fast_").removesuffix("_rn")
        # libdevice marks the type with a letter: log1pf, isnand, fdiv_rn.
        for spelling in (name, name[:-1] * (name[-1] in "fd"), name[1:] * (name[0] in "fd")):
            if spelling in _FORMULAS:
                return _FORMULAS[spelling]
        raise operation.refuse(f"the library function {symbol}")
    if operation.name not in _FORMULAS:
        raise operation.refuse()
    return _FORMULAS[operation.name]


def _comparison(of_floats: bool, predicate: str) -> str:
    unordered = "(a != a || b != b)"
    if predicate in ("ord", "uno"):
        return "!" * (predicate == "ord") + unordered
    test = f"a {_COMPARISONS[predicate[-2:]]} b"
    if of_floats:
        return f"{unordered} || {test}" if predicate[0] == "u" else f"!{unordered} && {test}"
    return test.upper() if predicate[0] == "s" else test


def _constant(operation: Operation) -> str:
    result = operation.results[0]
    text = operation.keyword.removeprefix("dense<").removesuffix(">")
    if text[0] in '["':
        raise operation.refuse("a constant whose elements differ")
    if text in ("true", "false"):
        return str(int(text == "true"))
    if result.element[0] == "i":
        return f"{text}ULL"
    if text.startswith("0x"):
        return f"BITCAST(u{8 * width(result.element)}, {c_type(result)}, {text}ULL)"
    if text != "0.000000e+00":
        _require_known_floats(operation)
    return as_kept(result, text)
