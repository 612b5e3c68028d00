"""A comparison is a table with a row for each policy, and a column for each variant."""

from collections.abc import Callable

from rich import box
from rich.table import Table
from rich.text import Text

from sim.caches.groups import GROUPS
from sim.report import facts, markdown
from sim.report.console import BLANK, NOTE_WIDTH, Field, Report, open_console, styled
from sim.report.facts import counted, in_bytes
from sim.report.terminal import style_of
from sim.result import Result
from sim.search.comparison import Comparison


def comparison_report(comparison: Comparison) -> Report:
    refusals = _refusals(comparison)

    def cell(result: Result) -> Text:
        outcome = styled(result.outcome, style_of(result.status))
        if reason := facts.refusal(result):
            return outcome + f" [{refusals[reason]}]"
        below = (styled(f" {line}", "dim") for line in _below(result, comparison.key))
        return Text("\n").join([outcome, *below])

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0, pad_edge=False)
    table.add_column(styled(comparison.key), no_wrap=True)
    for name in ("as written", *comparison.rows[0].variants):
        table.add_column(styled(name), overflow="fold")
    for row in comparison.rows:
        default = Text("\n (default)" if row.policy == comparison.default else "", "dim")
        cells = map(cell, (row.result, *row.variants.values()))
        table.add_row(styled(row.policy, "bold") + default, *cells)
    for line in open_console().render_lines(table, pad=False):
        text = Text.assemble(*((part.text, part.style or "") for part in line))
        text.rstrip()
        yield text
    yield BLANK
    yield Field("note", f"{_scope(comparison.key)}; prove and fuzz try others.", NOTE_WIDTH)
    yield from (Field(f"[{number}]", reason, NOTE_WIDTH) for reason, number in refusals.items())
    yield from (Field("note", f"unchecked: {entry}", NOTE_WIDTH) for entry in comparison.unchecked)
    if device := _device(comparison):
        yield Field("note", f"the kernels ran on {device}", NOTE_WIDTH)


def comparison_markdown(comparison: Comparison, command: str) -> str:
    refusals, key, device = _refusals(comparison), comparison.key, _device(comparison)

    def cell(result: Result) -> str:
        if reason := facts.refusal(result):
            return f"refused ({refusals[reason]})"
        outcome = f"**{result.outcome}**" if result.findings else result.outcome
        return "<br>".join([outcome, *map(markdown.text, _below(result, key))])

    rows = []
    for row in comparison.rows:
        label = markdown.code(row.policy) + " (default)" * (row.policy == comparison.default)
        rows.append([label, *map(cell, (row.result, *row.variants.values()))])
    heads = [markdown.code(key), "as written", *map(markdown.text, comparison.rows[0].variants)]
    return markdown.document(
        f"### {markdown.text(comparison.scenario)} under each {markdown.code(key)}",
        markdown.table(heads, rows),
        f"{_scope(key)}." + (f" The kernels ran on {device}." if device else ""),
        markdown.bullets(facts.unchecked(comparison.unchecked)),
        "\n".join(f"{n}. refused: {markdown.text(reason)}" for reason, n in refusals.items()),
        markdown.fenced("sh", command),
    )


def _refusals(comparison: Comparison) -> dict[str, int]:
    """Give each reason the number of its footnote."""
    reasons = dict.fromkeys(filter(None, map(facts.refusal, comparison.results)))
    return {reason: number for number, reason in enumerate(reasons, start=1)}


def _device(comparison: Comparison) -> str | None:
    checks = (result.cross_check for result in comparison.results if result.cross_check)
    return next((facts.DEVICES[check.device] for check in checks), None)


def _scope(key: str) -> str:
    meaning, _ = _COSTS.get(key, _WORK)
    return f"Below each outcome: {meaning}. A cell covers only its own requests"


def _below(result: Result, key: str) -> list[str]:
    _, cost = _COSTS.get(key, _WORK)
    kernels = [f"kernels: {result.cross_check.verdict}"] if result.cross_check else []
    return [cost(result), *kernels]


def _zeroing(result: Result) -> str:
    pages = result.stats.pages_zeroed
    return f"{counted(pages, 'page')}, {in_bytes(result.stats.bytes_zeroed)}" if pages else "none"


def _work(result: Result) -> str:
    return f"{counted(result.stats.steps, 'step')}, {result.stats.preemptions:,} preempted"


def _blocks(result: Result) -> str:
    paged = [group for group in result.groups if GROUPS[group.kind].is_attention]
    return "block " + ", ".join(dict.fromkeys(str(group.block_size) for group in paged))


def _formats(result: Result) -> str:
    names = [(group.dtype, group.indexer_dtype) for group in result.groups]
    return ", ".join(dict.fromkeys(f"{own} + {index}" if index else own for own, index in names))


_WORK = "the steps taken, and the preemptions", _work
_COSTS: dict[str, tuple[str, Callable[[Result], str]]] = {
    "design.preset": ("what was zeroed", _zeroing),
    "design.zeroing": ("what was zeroed", _zeroing),
    "design.load_zeroing": ("what was zeroed", _zeroing),
    "design.ring_sizing": (
        "the ring slots that each request holds",
        lambda result: counted(result.stats.ring_slots, "slot"),
    ),
    "design.block_sizing": ("the manager's block size", _blocks),
    "design.dtype_resolution": ("the formats stored (cache + indexer)", _formats),
    "design.scale_calibration": (
        "how often a layer calibrated",
        lambda result: counted(result.stats.calibrations, "calibration"),
    ),
}
"""For a key, it has the name of the cost that matters, and a function that reads that cost."""
