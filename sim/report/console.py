"""These functions print to the terminal, and never take a user's text for markup.

rich is imported when it is first used, so a run that prints JSON starts sooner.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

PIPE_WIDTH = 100


def printable(text: str) -> str:
    """Spell out control characters, so that no file can move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def styled(*parts: str) -> Text:
    """Join parts that alternate between a text and its style. The last style may be left out."""
    from rich.text import Text

    pairs = zip_longest(parts[::2], parts[1::2], fillvalue="")
    return Text.assemble(*((printable(text), style) for text, style in pairs))


def print_field(console: Console, label: str, value: Text, width: int = 12) -> None:
    """Print a label, and a value that wraps beside it."""
    lines = value.wrap(console, max(20, console.width - width - 2))
    for number, line in enumerate(lines):
        line.rstrip()
        console.print(
            styled(f"  {'' if number else label:<{width}}", "bold") + line, soft_wrap=True
        )


def print_command(console: Console, label: str, command: str) -> None:
    """Print a command on one line, so that it can be pasted."""
    console.print(styled(f"  {label:<12}", "bold", command), soft_wrap=True)


def print_table(console: Console, heads: Sequence[str], rows: Iterable[Sequence[Text]]) -> None:
    """Print a table whose rows stay one line each, however wide they are."""
    lines = [[styled(head, "bold") for head in heads], *rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (c + " " * (width - c.cell_len) for c, width in zip(line, widths, strict=True))
        text = styled("  ").join(padded)
        text.rstrip()
        console.print(text, soft_wrap=True)


def plain_console(file: TextIO) -> Console:
    from rich.console import Console

    return Console(file=file, width=PIPE_WIDTH, color_system=None)


def open_console(stderr: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """Show a bar on standard error while the block runs, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=open_console(stderr=True),
        transient=True,
        refresh_per_second=4,
    )
    task = bar.add_task("starting", total=None)

    def report(stage: str, done: int, total: int) -> None:
        bar.update(task, description=stage, completed=done, total=total)

    with bar:
        yield report
