"""This module prints what a real model answered under each of the four caches of `needle`."""

from rich.console import Console
from rich.text import Text

from sim.report.console import print_field, styled
from sim.report.words import counted
from sim.search.model.contagion import FirstNaN
from sim.search.model.device import DEVICES
from sim.search.model.retrieval import Answer, Retrieval, Trial

TEXT_WIDTH = 32


def print_retrieval(console: Console, retrieval: Retrieval) -> None:
    layers = (
        f": a window of {retrieval.window} on the first {retrieval.windowed_layers} of "
        f"{retrieval.layers} layers"
    )
    print_field(console, "model", styled(retrieval.model, "", layers))
    print_field(console, "attention", styled(DEVICES[retrieval.device]))
    for trial in retrieval.caches:
        console.print()
        console.print(styled(trial.setup.name, "bold"))
        for answer in trial.answers:
            console.print(_answer(answer), soft_wrap=True)
        for finding in trial.sanitizer.findings[:1]:
            title = styled(f"  error[{finding.kind}]", "bold red", f": {finding.message}")
            console.print(title, soft_wrap=True)
            for event in finding.history:
                print_field(console, f"step {event.step}", styled(event.message))
    console.print()
    console.print(_row("cache", "score", "found", "NaN", "pages zeroed", styled("sanitizer")))
    for trial in retrieval.caches:
        console.print(_summary(trial), soft_wrap=True)


def _answer(answer: Answer) -> Text:
    text = styled(answer.text)
    if text.cell_len > TEXT_WIDTH:
        text.truncate(TEXT_WIDTH - 3)
        text.append("...")
    outcome = ("found   ", "green") if answer.found else ("missed  ", "red")
    about = f"  {answer.request:<4} {answer.prompt_tokens} tokens  code {answer.code}  "
    line = Text.assemble(styled(about, "", *outcome), '"', text, '"')
    if nan := answer.nan:
        line += styled(f"  NaN {_cause(nan)}", "red")
    return line


def _cause(nan: FirstNaN) -> str:
    if nan.foreseen:
        return "from a stale page"
    if nan.left_by:
        return f"left by {nan.left_by}"
    return f"unexplained, in step {nan.step}, layer {nan.layer}"


def _summary(trial: Trial) -> Text:
    answers, result = trial.answers, trial.sanitizer
    verdict = styled(result.outcome, "bold red" if result.findings else "green")
    if flagged := sum(answer.flagged for answer in answers):
        verdict += styled(f" in {counted(flagged, 'request')}")
    if trial.disagrees:
        verdict += styled(", which leaves a NaN unexplained", "bold red")
    return _row(
        trial.setup.name,
        f"{trial.found / len(answers):.2f}",
        f"{trial.found}/{len(answers)}",
        str(sum(answer.nan is not None for answer in answers)),
        f"{result.stats.pages_zeroed:,}",
        verdict,
    )


def _row(cache: str, score: str, found: str, nan: str, zeroed: str, verdict: Text) -> Text:
    return styled(f"{cache:<19}", "bold", f"{score:>5}{found:>9}{nan:>5}{zeroed:>14}  ") + verdict
