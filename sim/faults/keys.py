"""What a cache key covers besides tokens. Requests share blocks only if the answers are equal."""

from typing import Any

from sim.faults.decision import COUNT, Answer, Decision


def _is_plain(answer: Any) -> bool:
    if isinstance(answer, tuple):
        return all(map(_is_plain, answer))
    return answer is None or isinstance(answer, str | int | bytes)


_FIELDS = Answer("a string, a whole number, None, or a tuple of those", _is_plain)

CACHE_KEY = Decision("cache_key", ("adapter", "salt", "weights"), _FIELDS, "tagged")
"""The fields of a request that enter the key of its first block."""

Fields = tuple[object, ...]


@CACHE_KEY.policy("untagged")
def untagged(adapter: str | None, salt: str | None, weights: int) -> Fields:
    """Those that are given go into one list."""
    return tuple(field for field in (adapter, salt, weights) if field)


@CACHE_KEY.policy("without-salt")
def without_salt(adapter: str | None, salt: str | None, weights: int) -> Fields:
    return tagged(adapter, None, weights)


@CACHE_KEY.policy("without-weights")
def without_weights(adapter: str | None, salt: str | None, weights: int) -> Fields:
    """As a server that takes new weights and keeps its prefix cache."""
    return tagged(adapter, salt, 0)


@CACHE_KEY.policy("tagged")
def tagged(adapter: str | None, salt: str | None, weights: int) -> Fields:
    return ("adapter", adapter), ("salt", salt), ("weights", weights)


MEDIA_KEY = Decision("media_key", ("identifier",), COUNT, "whole")
"""What stands in a key for the image or sound with this hash."""


@MEDIA_KEY.policy("low-16-bits")
def low_16_bits(identifier: int) -> int:
    return identifier & 0xFFFF


@MEDIA_KEY.policy("whole")
def whole(identifier: int) -> int:
    return identifier
