"""This module writes reports in GitHub's Markdown, to be pasted into a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sim.config.bundled import bundled_scenarios
from sim.findings import Finding
from sim.report import deployment_facts, facts
from sim.report.console import printable
from sim.report.costs import cost_of
from sim.report.kinds import EXPLANATIONS
from sim.report.words import counted, reason_for
from sim.result import Result
from sim.search.check.verdict import CheckResult
from sim.search.comparison import Comparison
from sim.status import Status
from sim.textfile import text_chunks

LARGEST_SCENARIO_BYTES = 8000

_HARMLESS = re.compile(r"""[(\"']*(?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[.,;'"()%=+/-])*[:?]?""")
"""This matches a word that can be no markup, emoji or mention, wherever in a line it stands."""


def result_markdown(result: Result, command: str | None, scenario_path: str | None = None) -> str:
    """Report on a run. `command` replays it, and reads the file at `scenario_path`."""
    remedies = [EXPLANATIONS[kind].remedy for kind in result.kinds]
    return _document(
        *_outcome(result, facts.FINDINGS_SHOWN, f"{result.scenario} has no finding"),
        _bullets([*_judged(result), *facts.kernels(result), *(("help", one) for one in remedies)]),
        *_diff(result),
        _fenced(command, "sh") if command else "",
        _scenario_file(scenario_path) if scenario_path and result.status != Status.CLEAN else "",
        _folded("The run", _bullets(facts.summary(result))),
    )


def verdict_markdown(verdict: CheckResult, command: str) -> str:
    result = verdict.result
    return _document(
        *_outcome(result, 1, deployment_facts.if_clean(verdict)),
        _bullets([*facts.kernels(result), *deployment_facts.advice(verdict)]),
        _fenced(command, "sh"),
        _folded("The deployment", _bullets(deployment_facts.deployment(verdict))),
    )


def comparison_markdown(comparison: Comparison, command: str) -> str:
    meaning, cost = cost_of(comparison.key)
    refusals = [reason_for(one) for one in comparison.results if one.status == Status.REFUSED]
    refusals = list(dict.fromkeys(refusals))

    def cell(result: Result) -> str:
        if result.status == Status.REFUSED:
            return f"refused ({refusals.index(reason_for(result)) + 1})"
        lines = [
            f"**{result.outcome}**" if result.findings else result.outcome,
            _text(cost(result)),
        ]
        lines += [f"kernels: {result.cross_check.verdict}"] if result.cross_check else []
        return "<br>".join(lines)

    rows = [
        [
            _code(row.policy) + " (default)" * (row.policy == comparison.default),
            *map(cell, (row.result, *row.variants.values())),
        ]
        for row in comparison.rows
    ]
    heads = [_code(comparison.key), "as written", *map(_text, comparison.rows[0].variants)]
    note = f"Below each outcome: {meaning}. A cell covers only its own requests."
    if check := next((one.cross_check for one in comparison.results if one.cross_check), None):
        note += f" The kernels ran on {facts.DEVICES[check.device]}."
    return _document(
        f"### {_text(comparison.scenario)} under each {_code(comparison.key)}",
        _table(heads, rows),
        note,
        _bullets(facts.unchecked(comparison.unchecked)),
        "\n".join(f"{n}. refused: {_text(reason)}" for n, reason in enumerate(refusals, start=1)),
        _fenced(command, "sh"),
    )


def _outcome(result: Result, most: int, if_clean: str) -> Iterator[str]:
    if words := facts.headline(result, if_clean):
        yield f"### {result.status}: {_text(words)}"
    for finding in result.findings[:most]:
        yield from _finding(finding)
    if more := len(result.findings[most:]) + result.stats.findings_omitted:
        yield f"And {counted(more, 'more finding')}."
    yield _bullets(facts.unchecked(result.unchecked))


def _finding(finding: Finding) -> Iterator[str]:
    yield f"### `error[{finding.kind}]` {_text(finding.message)}"
    if finding.history:
        rows = [[facts.when(event), _text(event.message)] for event in finding.history]
        yield _table(["When", "What"], rows)
    if finding.slots:
        label = f"block {finding.block}  "
        marks = "".join(shown for _, shown in facts.slot_runs(finding.slots))
        yield _fenced(f"{label}[{marks}]", "text", " " * len(label) + facts.legend(finding.slots))


def _judged(result: Result) -> Iterator[facts.Fact]:
    """Name the folder of the vLLM that was judged, since a changed copy keeps its version."""
    if result.vllm_path:
        version = facts.vllm_version(result)
        yield "judged", f"the vLLM in {result.vllm_path}, which calls itself {version}"


def _scenario_file(name: str) -> str:
    """Quote the scenario's file, unless it is bundled or long, or pasting would change it."""
    path = Path(name)
    if path in bundled_scenarios().values() or not path.is_file():
        return ""
    if path.suffix == ".gz" or path.stat().st_size > LARGEST_SCENARIO_BYTES:
        return ""
    text = "".join(text_chunks(path, name)).rstrip("\n")
    if len(text) > LARGEST_SCENARIO_BYTES or not re.sub("[\t\n]", "", text).isprintable():
        return ""
    fence, language = _ticks_around(text, 3), "json" if text.lstrip()[:1] == "{" else "toml"
    code = f"{fence}{language}\n{text}\n{fence}"
    return _folded("The scenario", f"Save this as {_code(name)}:", code)


def _diff(result: Result) -> Iterator[str]:
    if result.diff and result.diff.differences:
        rows = [
            [_code(one.key), *(_code(facts.in_brief(value)) for value in (one.builtin, one.vllm))]
            for one in result.diff.differences
        ]
        yield _table([f"Step {result.diff.step}", "Built in", "vLLM"], rows)


def _document(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _bullets(entries: Iterable[facts.Fact]) -> str:
    return "\n".join(f"- **{label.capitalize()}:** {_text(value)}" for label, value in entries)


def _folded(title: str, *paragraphs: str) -> str:
    return _document(f"<details><summary>{title}</summary>", *paragraphs, "</details>")


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _text(words: str) -> str:
    """Put risky words in code spans. A backslash would not stop GitHub linking @name or #12."""
    runs: list[tuple[bool, str]] = []
    for word in printable(words).split(" "):
        harmless = bool(_HARMLESS.fullmatch(word)) and "www." not in word.lower()
        if runs and not harmless and not runs[-1][0]:
            word = f"{runs.pop()[1]} {word}"
        runs.append((harmless, word))
    return " ".join(word if harmless else _code(word) for harmless, word in runs)


def _code(words: str) -> str:
    ticks, space = _ticks_around(words, 1), " " * ("`" in words)
    return f"{ticks}{space}{printable(words)}{space}{ticks}"


def _fenced(line: str, language: str, *more: str) -> str:
    body = "\n".join(map(printable, (line, *more)))
    fence = _ticks_around(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def _ticks_around(words: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", words))])
