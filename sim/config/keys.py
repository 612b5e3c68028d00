"""List the keys that a scenario sets, so that an engine can name those that it does not follow."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import translate
from functools import cache
from typing import Any

from sim.config.schema import Scenario
from sim.config.write import as_document

_FOR_THE_ENGINE = "config", "kernel", "worker", "transfer", "calls", "requests"
_LISTS_OF_TABLES = "config.groups", "requests"
_OF_THE_TRAFFIC = "prompt", "max_tokens", "id", "arrival", "out_base", "output"
ALWAYS_FOLLOWED = tuple(f"requests.*.{key}" for key in _OF_THE_TRAFFIC)


def is_followed(key: str, value: object, patterns: tuple[str, ...]) -> bool:
    """A pattern is a dotted key, perhaps with `*`, and perhaps with `=` and one value."""
    expression = _compiled((*ALWAYS_FOLLOWED, *patterns))
    return bool(expression.match(key) or expression.match(f"{key}={value}"))


def not_followed(scenario: Scenario, patterns: tuple[str, ...]) -> Iterator[str]:
    """Name each key that is required or differs from its default, and that no pattern matches."""
    for table in _FOR_THE_ENGINE:
        for key, value in keys_in(table, as_document(getattr(scenario, table) or ()) or {}):
            if not is_followed(key, value, patterns):
                yield f'{key} = "{value}"' if isinstance(value, str) else key
    synthetic = scenario.workload.synthetic
    if (
        synthetic
        and synthetic.abort_share
        and not is_followed("requests.0.abort_step", 0, patterns)
    ):
        yield "workload.synthetic.abort_share"


def keys_in(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each dotted key below this one, with its value."""
    if isinstance(value, dict) or key in _LISTS_OF_TABLES:
        parts: Iterable[tuple[Any, Any]] = (
            value.items() if isinstance(value, dict) else enumerate(value)
        )
        for name, part in parts:
            yield from keys_in(f"{key}.{name}", part)
    else:
        yield key, value


@cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))
