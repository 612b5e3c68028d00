"""A Decision: one key of `[design]`, with its policies and what they take and answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

MAX_SIZE = 1 << 24

Function = TypeVar("Function", bound=Callable[..., Any])


class Answer(NamedTuple):
    description: str
    fits: Callable[[Any], bool]


def whole_number(least: int, most: int | None = None) -> Answer:
    def fits(answer: Any) -> bool:
        return type(answer) is int and least <= answer <= (answer if most is None else most)

    return Answer(f"a whole number from {least}" + (f" to {most:,}" if most else ""), fits)


YES_OR_NO = Answer("True or False", lambda answer: isinstance(answer, bool))
SIZE = whole_number(1, MAX_SIZE)
COUNT = whole_number(0)


@dataclass(frozen=True)
class Decision:
    key: str
    arguments: tuple[str, ...]
    answer: Answer
    default: str
    policies: dict[str, Any] = field(default_factory=dict)
    """By name. Plugins add to it."""

    def policy(self, name: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.policies[name] = function
            return function

        return register
