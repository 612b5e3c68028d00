"""This module serves `--html` and `--perfetto`. Only they import `sim.report.page`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sim.cli.outputs import require_outputs, writing
from sim.cli.shared import Command, command_to_share, note
from sim.config.schema import Scenario
from sim.errors import InputError
from sim.report.console import open_console, print_command
from sim.result import Result
from sim.status import Status

if TYPE_CHECKING:
    from sim.report.page.document import Side
    from sim.search.check.deployment import Deployment
    from sim.search.check.verdict import CheckResult

Options = dict[str, Any]


def page_options(command: Command) -> Command:
    html = click.option("--html", metavar="FILE", help="Also write a page to step through.")
    perfetto = click.option(
        "--perfetto", metavar="FILE", help="Also write a trace of the streams, for Perfetto."
    )
    return html(perfetto(command))


@dataclass(frozen=True)
class Pages:
    html: str | None
    perfetto: str | None
    written: list[str] = field(default_factory=list)

    @classmethod
    def asked_in(cls, options: Options) -> "Pages | None":
        """Remove the two paths from a command's options, and return them if one is given."""
        paths = options.pop("html"), options.pop("perfetto")
        return None if paths == (None, None) else cls(*paths)

    def prepare(self, inputs: Sequence[str | None], *other_outputs: str | None) -> None:
        """Check the inputs and outputs before the run, which may be long."""
        for source in filter(None, inputs):
            is_special = os.path.exists(source) and not (
                os.path.isfile(source) or os.path.isdir(source)
            )
            if is_special or source in ("-", "/dev/stdin"):
                raise InputError(
                    f"{source}: --html and --perfetto replay the run, and a pipe can be read only "
                    "once; save it to a file first"
                )
        require_outputs([self.html, self.perfetto, *other_outputs], inputs)

    def of_run(
        self, scenario: Scenario, source: str, overrides: Options, options: Options
    ) -> Result:
        from sim.report.page.subjects import run_side, with_other_design

        self.prepare(scenario.input_files, options["record"], options["events"])
        own = run_side(scenario, options)
        sides = with_other_design(own, scenario, source, overrides, options) if self.html else []
        self._write(own, sides, scenario.description)
        return own.result

    def of_audit(self, recording: str, options: Options) -> Result:
        from sim.report.page.subjects import audit_side

        self.prepare([recording])
        own = audit_side(Path(recording), options)
        self._write(own, [own], "The file's steps, as they stand.")
        return own.result

    def of_verdict(
        self, verdict: "CheckResult", deployment: "Deployment", options: Options
    ) -> None:
        from sim.report.page.deployments import describe, headlines, verdict_sides

        sides = verdict_sides(verdict, deployment, options)
        self._write(sides[0], sides, describe(verdict, deployment), headlines(verdict))

    def announce(self) -> None:
        """Name the files that were written, at the end of a report in the terminal."""
        for path in dict.fromkeys(self.written):
            print_command(open_console(), "wrote", path)

    def _write(
        self,
        own: "Side",
        sides: Sequence["Side"],
        description: str,
        advice: Iterable[tuple[str, str]] = (),
    ) -> None:
        """`own` is the run that was asked for, and `sides` are those that the page shows."""
        from sim.report.page.document import compose
        from sim.report.page.html import write_page

        if self.html is not None:
            about = {"description": description, "command": command_to_share()}
            with writing():
                write_page(Path(self.html), compose(sides, advice=advice, **about))
                self.written.append(self.html)
        if self.perfetto is not None:
            from sim.report.page.perfetto import write_trace

            with writing():
                write_trace(Path(self.perfetto), own)
                self.written.append(self.perfetto)
            if own.result.status == Status.REFUSED:
                note(f"a refused run has no steps, so the trace {self.perfetto} is empty")
