"""`fuzz` and `review` can also report in Markdown and as JUnit XML."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sim.atomic import atomic_text
from sim.cli import shared
from sim.cli.outputs import writing
from sim.errors import InputError
from sim.report.console import Report

search_form_options = shared.together(
    shared.choice(
        "--format",
        ("text", "markdown", "junit"),
        "markdown is for a pull request, and junit for a CI service.",
    ),
    shared.option("--junit FILE", "Also write the verdict as JUnit XML."),
)


class SearchForms:
    def __init__(self, options: dict[str, Any]) -> None:
        self._as_json, self._format, self.junit = (
            options[one] for one in ("as_json", "format", "junit")
        )
        if self._as_json and self._format != "text":
            raise InputError(f"give --json or --format {self._format}, not both")

    def report(
        self,
        document: dict[str, Any],
        for_people: Report,
        markdown: Callable[[], str],
        junit: Callable[[], str],
    ) -> None:
        if self.junit is not None:
            with writing(), atomic_text(Path(self.junit)) as file:
                print(junit(), file=file)
        if self._format == "text":
            shared.report(self._as_json, document, for_people)
        else:
            print(markdown() if self._format == "markdown" else junit())
