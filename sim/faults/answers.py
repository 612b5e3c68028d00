"""No type checker has seen a plugin, so kvsan checks what its policies return."""

from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from sim.caches.formats import FORMATS
from sim.faults.hooks import Policies

MAX_SIZE = 1 << 24


class Answer(NamedTuple):
    description: str
    fits: Callable[[Any], bool]


def answer_of(hook: str) -> Answer:
    """A hook takes any answer of its return type, unless it is one of those with narrower rules."""
    return _NARROWER.get(hook) or _BY_TYPE[get_args(Policies.__annotations__[hook])[-1]]


def _whole_number(least: int, most: int | None = None) -> Answer:
    def fits(answer: Any) -> bool:
        return type(answer) is int and least <= answer and (most is None or answer <= most)

    return Answer(f"a whole number from {least}" + (f" to {most:,}" if most else ""), fits)


def _is_formats(answer: Any) -> bool:
    names = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer,)
    return all(isinstance(name, str) and name in FORMATS for name in names)


def _is_plain(answer: Any) -> bool:
    if isinstance(answer, tuple):
        return all(map(_is_plain, answer))
    return answer is None or isinstance(answer, str | int | bytes)


_COUNT = _whole_number(0)
_BY_TYPE = {bool: Answer("True or False", lambda answer: isinstance(answer, bool)), int: _COUNT}
_NARROWER = {
    "ring_sizing": _whole_number(1, MAX_SIZE),
    "block_sizing": _whole_number(1, MAX_SIZE),
    "remote_pages": _whole_number(1, MAX_SIZE),
    "lookahead": _whole_number(0, 1024),
    "table_width": _whole_number(1),
    "dummy_slot": _whole_number(-1),
    "offset_bits": _whole_number(8, 64),
    "capacity": Answer(f"None, or {_COUNT.description}", lambda n: n is None or _COUNT.fits(n)),
    "dtype_resolution": Answer(
        f"one of {', '.join(FORMATS)}, or a pair (written, read)", _is_formats
    ),
    "cache_key": Answer("a string, a whole number, None, or a tuple of those", _is_plain),
}
