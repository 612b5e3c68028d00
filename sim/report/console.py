"""A report for the terminal is a stream of lines and fields, and this module prints it.

A user's text is never taken for markup. rich is imported when it is first used, so a run that
prints JSON starts sooner.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import StringIO
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

PIPE_WIDTH = 100
LABEL_WIDTH, NOTE_WIDTH = 12, 6
BLANK = ""


class Field(NamedTuple):
    """The value wraps beside its label. A field whose value is "" is left out."""

    label: str
    value: str | Text
    width: int = LABEL_WIDTH


Report = Iterable["str | Text | Field | tuple[str, str | Text]"]
"""A text is one line, however long it is. A pair is a Field of the usual width."""


def show(report: Report, console: Console | None = None) -> None:
    console = console or open_console()
    for part in report:
        lines = _wrapped(Field(*part), console) if isinstance(part, tuple) else [_text(part)]
        for line in lines:
            console.print(line, soft_wrap=True)


def as_plain_text(report: Report) -> str:
    from rich.console import Console

    show(report, Console(file=(text := StringIO()), width=PIPE_WIDTH, color_system=None))
    return text.getvalue()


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


def title(*parts: str) -> Text:
    """Return a styled line that a blank one follows."""
    return styled(*parts) + "\n"


def to_paste(label: str, command: str) -> Text:
    """Return a line that looks like a field and does not wrap, so that it can be pasted."""
    return styled(f"  {label:<{LABEL_WIDTH}}", "bold", command)


def listed(label: str, entries: Iterable[str], later: str = "") -> Report:
    """Only the first entry has the label. The others have `later`."""
    return [(later if number else label, entry) for number, entry in enumerate(entries)]


def table(heads: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Report:
    """The rows stay one line each, however wide they are."""
    lines = [[styled(head, "bold") for head in heads], *([*map(_text, row)] for row in rows)]
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (c + " " * (width - c.cell_len) for c, width in zip(line, widths, strict=True))
        text = styled("  ").join(padded)
        text.rstrip()
        yield text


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


def _text(words: str | Text) -> Text:
    return styled(words) if isinstance(words, str) else words


def _wrapped(field: Field, console: Console) -> Iterator[Text]:
    label, value, width = field
    if value == "":
        return
    for line in _text(value).wrap(console, max(20, console.width - width - 2)):
        line.rstrip()
        yield styled(f"  {label + ' ' * bool(label):<{width}}", "bold") + line
        label = ""
