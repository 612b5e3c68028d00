"""Print a comparison as a table with a row for each policy, and a column for each variant."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sim.report.console import print_field, styled
from sim.report.costs import cost_of
from sim.report.facts import DEVICES
from sim.report.words import outcome_style, reason_for
from sim.result import Result
from sim.search.comparison import Comparison
from sim.status import Status


def print_comparison(console: Console, comparison: Comparison) -> None:
    meaning, cost = cost_of(comparison.key)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0, pad_edge=False)
    table.add_column(styled(comparison.key), no_wrap=True)
    for name in ("as written", *comparison.rows[0].variants):
        table.add_column(styled(name), overflow="fold")
    refusals: list[str] = []

    def cell(result: Result) -> Text:
        text = styled(result.outcome, outcome_style(result.status))
        if result.status == Status.REFUSED:
            if reason_for(result) not in refusals:
                refusals.append(reason_for(result))
            return text + styled(f" [{refusals.index(reason_for(result)) + 1}]")
        text += Text("\n") + styled(f" {cost(result)}", "dim")
        if result.cross_check:
            text += Text("\n") + styled(f" kernels: {result.cross_check.verdict}", "dim")
        return text

    for row in comparison.rows:
        label = styled(row.policy, "bold")
        if row.policy == comparison.default:
            label += Text("\n (default)", "dim")
        table.add_row(label, *map(cell, (row.result, *row.variants.values())))
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((part.text, part.style or "") for part in line))
        text.rstrip()
        console.print(text, soft_wrap=True)
    console.print()
    scope = "A cell covers only its own requests; prove and fuzz try others."
    print_field(console, "note", styled(f"Below each outcome: {meaning}. {scope}"), 6)
    for number, reason in enumerate(refusals, start=1):
        print_field(console, f"[{number}]", styled(reason), 6)
    for entry in comparison.unchecked:
        print_field(console, "note", styled(f"unchecked: {entry}"), 6)
    if check := next((one.cross_check for one in comparison.results if one.cross_check), None):
        print_field(console, "note", styled(f"the kernels ran on {DEVICES[check.device]}"), 6)
