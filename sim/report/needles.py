"""This module words what a real model answered under each of the four caches of `needle`."""

from rich.text import Text

from sim.report.console import BLANK, Report, styled
from sim.report.facts import counted
from sim.search.model.device import DEVICES
from sim.search.model.retrieval import Answer, Retrieval, Trial

TEXT_WIDTH = 32


def retrieval_report(retrieval: Retrieval) -> Report:
    layers = f"the first {retrieval.windowed_layers} of {retrieval.layers} layers"
    yield "model", f"{retrieval.model}: a window of {retrieval.window} on {layers}"
    yield "attention", DEVICES[retrieval.device]
    for trial in retrieval.caches:
        yield BLANK
        yield styled(trial.setup.name, "bold")
        yield from map(_answer, trial.answers)
        for finding in trial.sanitizer.findings[:1]:
            yield styled(f"  error[{finding.kind}]", "bold red", f": {finding.message}")
            yield from ((f"step {event.step}", event.message) for event in finding.history)
    yield BLANK
    yield _row("cache", "score", "found", "NaN", "pages zeroed") + "sanitizer"
    yield from map(_summary, retrieval.caches)


def _answer(answer: Answer) -> Text:
    text = styled(answer.text)
    if text.cell_len > TEXT_WIDTH:
        text.truncate(TEXT_WIDTH - 3)
        text.append("...")
    outcome = ("found   ", "green") if answer.found else ("missed  ", "red")
    about = f"  {answer.request:<4} {answer.prompt_tokens} tokens  code {answer.code}  "
    line = Text.assemble(styled(about, "", *outcome), '"', text, '"')
    if nan := answer.nan:
        unexplained = f"unexplained, in step {nan.step}, layer {nan.layer}"
        cause = f"left by {nan.left_by}" if nan.left_by else unexplained
        line += styled(f"  NaN {'from a stale page' if nan.foreseen else cause}", "red")
    return line


def _summary(trial: Trial) -> Text:
    answers, result = trial.answers, trial.sanitizer
    verdict = styled(result.outcome, "bold red" if result.findings else "green")
    if flagged := sum(answer.flagged for answer in answers):
        verdict += styled(f" in {counted(flagged, 'request')}")
    if trial.disagrees:
        verdict += styled(", which leaves a NaN unexplained", "bold red")
    score, found = f"{trial.found / len(answers):.2f}", f"{trial.found}/{len(answers)}"
    nans = str(sum(answer.nan is not None for answer in answers))
    return _row(trial.setup.name, score, found, nans, f"{result.stats.pages_zeroed:,}") + verdict


def _row(cache: str, score: str, found: str, nan: str, zeroed: str) -> Text:
    return styled(f"{cache:<19}", "bold", f"{score:>5}{found:>9}{nan:>5}{zeroed:>14}  ")
