"""`run`, `audit` and `check` can also report in Markdown, as a page, and as a Perfetto trace."""

import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sim.cli.outputs import require_outputs, writing
from sim.cli.shared import choice, note, option, program_to_share, together
from sim.errors import InputError
from sim.report.console import Report, show, to_paste
from sim.status import Status

if TYPE_CHECKING:
    from sim.report.page.watching import Side

_FLAGS = ("--format", "--html", "--perfetto")

form_options = together(
    choice("--format", ("text", "markdown"), "markdown is for pasting into a pull request."),
    option("--html FILE", "Also write a page to step through."),
    option("--perfetto FILE", "Also write a trace of the streams, for Perfetto."),
)


class Forms:
    """These are the forms of report that are asked for. Only those are ever imported."""

    def __init__(self, options: dict[str, Any]) -> None:
        """Take the options that choose them out of a command's `options`."""
        self.as_json, self.markdown = options.pop("as_json"), options.pop("format") == "markdown"
        if self.as_json and self.markdown:
            raise InputError("give --json or --format markdown, not both")
        self.html, self.perfetto = options.pop("html"), options.pop("perfetto")
        self.draws = self.html is not None or self.perfetto is not None
        self._written: dict[str, None] = {}

    def prepare(self, inputs: Sequence[str | None], *other_outputs: str | None) -> None:
        """Check the inputs and outputs before the run, which may be long."""
        if self.draws and (pipe := next(filter(_is_pipe, filter(None, inputs)), None)):
            raise InputError(
                f"{pipe}: --html and --perfetto replay the run, and a pipe can be read only "
                "once; save it to a file first"
            )
        require_outputs([self.html, self.perfetto, *other_outputs], inputs)

    def draw(
        self, own: "Side", sides: list["Side"], about: str, advice: Iterable[tuple[str, str]] = ()
    ) -> None:
        """`own` is the run that was asked for, and `sides` are those that the page shows."""
        from sim.report.page.document import compose
        from sim.report.page.html import write_page
        from sim.report.page.perfetto import write_trace

        if self.html is not None:
            with writing():
                write_page(Path(self.html), compose(sides, about, command_to_share(), advice))
                self._written[self.html] = None
        if self.perfetto is not None:
            with writing():
                write_trace(Path(self.perfetto), own)
                self._written[self.perfetto] = None
            if own.result.status == Status.REFUSED:
                note(f"a refused run has no steps, so the trace {self.perfetto} is empty")

    def show(self, report: Report) -> None:
        """Print a report on the terminal, and end it with the files that were written."""
        show([*report, *(to_paste("wrote", path) for path in self._written)])


def command_to_share() -> str:
    """Return the command that was typed, less the options that only choose a form of report."""
    typed, kept = iter(click.get_current_context().obj), []
    for word in typed:
        if word == "--":
            kept += [word, *typed]
        elif word in _FLAGS:
            next(typed, None)
        elif word.partition("=")[0] not in _FLAGS:
            kept.append(word)
    return f"{program_to_share()} {shlex.join(kept)}"


def _is_pipe(source: str) -> bool:
    is_special = os.path.exists(source) and not (os.path.isfile(source) or os.path.isdir(source))
    return is_special or source in ("-", "/dev/stdin")
