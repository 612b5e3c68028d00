"""These functions keep an output file from replacing an input, or from costing the report."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path

import click

from sim.atomic import require_target, same_file
from sim.errors import InputError, WriteError
from sim.faults.plugins import loaded_plugins


def require_outputs(outputs: Iterable[str | Path | None], inputs: Iterable[str | None]) -> None:
    """Refuse, before the work begins, a file that cannot be written or that the work reads."""
    paths = [Path(output) for output in outputs if output is not None]
    protected = [*inputs, *(name for name, _ in loaded_plugins())]
    for path in paths:
        require_target(path, protected)
    for one, other in combinations(paths, 2):
        if same_file(one, other):
            raise InputError(f"{other}: two options write this file; give each its own")


def write_errors() -> list[str]:
    """Return the messages of the writes that have failed so far in this command."""
    context = click.get_current_context(silent=True)
    errors: list[str] = context.meta.setdefault(__name__, []) if context else []
    return errors


@contextmanager
def writing() -> Iterator[None]:
    """Let the command go on to its report if a write fails. The error follows the report."""
    try:
        yield
    except WriteError as error:
        write_errors().append(str(error))
