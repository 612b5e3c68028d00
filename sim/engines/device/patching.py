"""Put a stand-in in the place of another library's function or attribute."""

from collections.abc import Callable
from typing import Any


def returning(value: Any) -> Callable[..., Any]:
    """Make a new function each time, since Dynamo refuses one under two of torch's names."""
    return lambda *arguments, **options: value


def override(owner: object, **attributes: Any) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)
