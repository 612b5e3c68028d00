"""This module words a result in GitHub's Markdown, to be pasted into a pull request.

A user's own scenario of at most 8,000 bytes is included. A word that GitHub would take for markup,
a mention or a link is put in a code span.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from textwrap import shorten

from sim.config.bundled import bundled_scenarios
from sim.findings import Finding
from sim.report import facts
from sim.report.console import printable
from sim.result import Result
from sim.status import Status
from sim.textfile import text_chunks

LARGEST_SCENARIO_BYTES = 8000

_HARMLESS = re.compile(r"""[(\"']*(?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[.,;'"()%=+/-])*[:?]?""")
"""This matches a word that can be no markup, emoji or mention, wherever in a line it stands."""


def result_markdown(result: Result, command: str, scenario_path: str | None) -> str:
    """Report on a run. `command` replays it, and reads the file at `scenario_path`."""
    # A changed copy of vLLM keeps its version, so only its folder names it.
    vllm = f"in {result.vllm_path}, which calls itself {facts.vllm_version(result)}"
    judged = [("judged", f"the {facts.title_of(result.engine)} {vllm}")] if result.vllm_path else []
    remedies = [("help", facts.EXPLANATIONS[kind]["remedy"]) for kind in result.kinds]
    return document(
        *outcome(result, facts.FINDINGS_SHOWN, f"{result.scenario} has no finding"),
        bullets([*judged, *facts.kernels(result), *remedies]),
        *_diff(result),
        fenced("sh", command),
        scenario_file(scenario_path) if scenario_path and result.status != Status.CLEAN else "",
        folded("The run", bullets(facts.summary(result))),
    )


def outcome(result: Result, most: int, if_clean: str) -> Iterator[str]:
    if words := facts.headline(result, if_clean):
        yield f"### {result.status}: {text(words)}"
    for one in result.findings[:most]:
        yield from finding(one)
    if more := len(result.findings[most:]) + result.stats.findings_omitted:
        yield f"And {facts.counted(more, 'more finding')}."
    yield bullets(facts.unchecked(result.unchecked))


def finding(found: Finding, heading: str = "###") -> Iterator[str]:
    yield f"{heading} `error[{found.kind}]` {text(found.message)}"
    if rows := [[facts.when(event), text(event.message)] for event in found.history]:
        yield table(["When", "What"], rows)
    if slots := found.slots:
        label = f"block {found.block}  "
        marks = "".join(shown for _, shown in facts.slot_runs(slots))
        yield fenced("text", f"{label}[{marks}]", " " * len(label) + facts.legend(slots))
    if source := facts.blamed(found):
        yield f"**Source:** {code(source)}"
    if found.address:
        yield bullets(facts.address(found.address))


def scenario_file(name: str) -> str:
    """Quote the scenario's file, unless it is bundled or long, or pasting would change it."""
    path = Path(name)
    if path in bundled_scenarios().values() or not path.is_file():
        return ""
    if path.suffix == ".gz" or path.stat().st_size > LARGEST_SCENARIO_BYTES:
        return ""
    whole = "".join(text_chunks(path, name)).rstrip("\n")
    if len(whole) > LARGEST_SCENARIO_BYTES or not re.sub("[\t\n]", "", whole).isprintable():
        return ""
    fence, language = _ticks_around(whole, 3), "json" if whole.lstrip()[:1] == "{" else "toml"
    quoted = f"{fence}{language}\n{whole}\n{fence}"
    return folded("The scenario", f"Save this as {code(name)}:", quoted)


def _diff(result: Result) -> Iterator[str]:
    def brief(value: object) -> str:
        return code(shorten(json.dumps(value), 200, placeholder=" ..."))

    if (diff := result.diff) and diff.differences:
        rows = [[code(one.key), brief(one.builtin), brief(one.vllm)] for one in diff.differences]
        yield table([f"Step {diff.step}", "Built in", "vLLM"], rows)


def document(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def bullets(entries: Iterable[facts.Fact]) -> str:
    return "\n".join(f"- **{label.capitalize()}:** {text(value)}" for label, value in entries)


def folded(title: str, *paragraphs: str) -> str:
    return document(f"<details><summary>{title}</summary>", *paragraphs, "</details>")


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def text(words: str) -> str:
    """Put risky words in code spans. A backslash would not stop GitHub linking @name or #12."""

    def is_harmless(word: str) -> bool:
        return bool(_HARMLESS.fullmatch(word)) and "www." not in word.lower()

    runs = groupby(printable(words).split(" "), is_harmless)
    return " ".join(" ".join(run) if harmless else code(" ".join(run)) for harmless, run in runs)


def code(words: str) -> str:
    ticks, space = _ticks_around(words, 1), " " * ("`" in words)
    return f"{ticks}{space}{printable(words)}{space}{ticks}"


def fenced(language: str, *lines: str) -> str:
    body = "\n".join(map(printable, lines))
    fence = _ticks_around(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def _ticks_around(words: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", words))])
