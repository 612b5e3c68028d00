"""Read names and numbers as exports and spreadsheets write them."""

import re
from unicodedata import normalize

from sim.errors import excerpt
from sim.workload.reading import BadLine, BadTrace

MAX_COUNT = 10**15

_NULLS = frozenset(
    ("", "-", "--", "\\n", "nan", "na", "<na>", "n/a", "#n/a", "none", "undefined", "[]", "{}")
) | {form.format(word) for word in ("null", "nil") for form in ("{}", "({})", "<{}>", "[{}]")}
_OTHER_MARK = {".": ",", ",": "."}


def is_null(value: object) -> bool:
    """Tell whether this is how a database, a data frame or a log writes that there is no value."""
    return str(value).strip().lower() in _NULLS


def normalised(name: str) -> str:
    """Return a field's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", normalize("NFKC", name).casefold())


def numbers_by_mark(cell: str) -> dict[str, float]:
    """Return the cell's number under each decimal mark with which it is one."""
    text, numbers = normalize("NFKC", cell).strip(), {}
    for mark, other in _OTHER_MARK.items():
        grouped = rf"[1-9]\d?\d?([{other}' ]\d\d\d){{1,9}}(\{mark}\d*)?"
        ungrouped = rf"(\d{{1,40}}(\{mark}\d*)?|\{mark}\d+)([eE][-+]?\d+)?"
        if re.fullmatch(f"[-+]?({grouped}|{ungrouped})", text):
            digits = re.sub(f"[{other}' ]", "", text).replace(mark, ".")
            numbers[mark] = int(digits) if digits.isdecimal() else float(digits)
    return numbers


def counts_by_mark(value: object) -> dict[str, int]:
    """A count has no fraction, so 1.234 is one only where a comma is the decimal mark."""
    numbers = numbers_by_mark(value) if type(value) is str else {}
    if type(value) is int or type(value) is float:
        numbers = dict.fromkeys(_OTHER_MARK, value)
    return {mark: int(n) for mark, n in numbers.items() if 0 <= n <= MAX_COUNT and n == int(n)}


def token_count(field: str, value: object, decimal_mark: str | None = None) -> int:
    if type(value) is int and 0 <= value <= MAX_COUNT:
        return value
    counts = counts_by_mark(value)
    if not counts:
        raise BadLine(f"{field}: expected a number of tokens, not {excerpt(value)}")
    # People write 1,000 only for a thousand, but 1.000 for one as well.
    if not decimal_mark and len(set(counts.values())) > 1 and "." in str(value):
        raise unknown_mark(field, value)
    return counts.get(decimal_mark or ".", max(counts.values()))


def unknown_mark(field: str, value: object) -> BadTrace:
    return BadTrace(
        f"{field}: in {excerpt(value)}, the mark may set off thousands or a fraction; "
        'set workload.decimal_mark to "." or ","'
    )
