"""Names and numbers, as exports and spreadsheets write them."""

import re
from unicodedata import normalize

from sim.errors import excerpt
from sim.textfile import BadLine
from sim.workload.reading import Unsettled

MAX_COUNT = 10**15

_WHOLE = re.compile(r"\+?([0-9]{1,16})(?:[.,](?:0{1,2}|0{4,}))?")
_EXPONENT = re.compile(r"[0-9](?:[.,][0-9]+)?[eE]\+?[0-9]{1,2}")
_GROUPED = re.compile(r"([1-9][0-9]{0,2}([,.' ])[0-9]{3}(?:\2[0-9]{3}){0,4})(?:[.,]0{1,2})?")
_THREE_ZEROS = re.compile(r"[0-9]{1,16}[.,]000")
_NUMBER = re.compile(r"[-+]?[0-9.,]{1,40}(?:[eE][-+]?[0-9]{1,3})?")
_EITHER_MARK = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_NULLS = frozenset(
    ("", "-", "--", "\\n", "nan", "na", "<na>", "n/a", "#n/a", "none", "undefined", "[]", "{}")
) | {form.format(word) for word in ("null", "nil") for form in ("{}", "({})", "<{}>", "[{}]")}


def is_null(value: object) -> bool:
    """How databases, data frames and logs write that there is no value."""
    return str(value).strip().lower() in _NULLS


def plain(name: str) -> str:
    """A field's name, less its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", normalize("NFKC", name).casefold())


def token_count(field: str, value: object, decimal_mark: str | None = None) -> int:
    count = None
    if isinstance(value, str):
        count = _spelled_count(field, normalize("NFKC", value).strip(), decimal_mark)
    elif type(value) is int or (isinstance(value, float) and value.is_integer()):
        count = int(value)
    if count is None or not 0 <= count <= MAX_COUNT:
        raise BadLine(f"{field}: expected a number of tokens, not {excerpt(value)}")
    return count


def _spelled_count(field: str, text: str, decimal_mark: str | None) -> int | None:
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if _EXPONENT.fullmatch(text):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else None
    if _THREE_ZEROS.fullmatch(text):
        if text[-4] == decimal_mark or not _EITHER_MARK.fullmatch(text):
            return int(text[:-4])
        if text[-4] == "." and not decimal_mark:
            raise _either_mark(field, text)
    grouped = _GROUPED.fullmatch(text)
    return int(grouped[1].replace(grouped[2], "")) if grouped else None


def mark_shown_by(count: object) -> str | None:
    """A count has no fraction, so 1.234 shows that commas mark fractions, and 1200.000 points."""
    text = str(count).strip()
    if _EITHER_MARK.fullmatch(text):
        return None if text.endswith("000") else _other(text[-4])
    return text[-4] if _THREE_ZEROS.fullmatch(text) else None


class Decimals:
    """Reads one column's numbers. It learns whether a point or a comma marks the fraction."""

    def __init__(self, field: str, mark: str | None) -> None:
        self._field = field
        self.mark = mark
        self.usually_points = True

    def number(self, cell: str, before: float) -> float | None:
        """`before` is the number in the row above."""
        text = re.sub("[ ']", "", normalize("NFKC", cell).strip())
        if not _NUMBER.fullmatch(text):
            return None
        marks = re.sub("[^.,]", "", text)
        mark = self.mark or (self._guess(text, marks, before) if marks else ".")
        whole, point, fraction = text.partition(mark)
        if _other(mark) in whole and not _GROUPED.fullmatch(whole.lstrip("+-")):
            return None
        whole = whole.replace(_other(mark), "")
        try:
            is_int = whole.isdigit() and not point
            number = int(whole) if is_int else float(whole + "." * bool(point) + fraction)
        except ValueError:
            return None
        self.mark = mark if marks else self.mark
        return number

    def _guess(self, text: str, marks: str, before: float) -> str:
        if not _EITHER_MARK.fullmatch(text):
            return _other(marks[0]) if marks.count(marks[-1]) > 1 else marks[-1]
        # The two readings differ a thousandfold, and times follow one another closely.
        small = float(text.replace(",", "."))
        if before >= max(100, 10 * small):
            return _other(marks)
        if 1 <= before <= small or (marks == "." and self.usually_points):
            return marks
        raise _either_mark(self._field, text)


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _either_mark(field: str, text: str) -> Unsettled:
    return Unsettled(
        f"{field}: in {excerpt(text)}, the mark may set off thousands or a fraction; "
        'set workload.decimal_mark to "." or ","'
    )
