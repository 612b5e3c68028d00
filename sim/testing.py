"""One assertion for other projects' test suites."""

from dataclasses import replace

from sim.core.result import Result


def assert_clean(result: Result) -> None:
    """Fail, with the whole report, unless a run or an audit found nothing.

    A refusal fails too, as do a difference from vLLM and a cross-check that disagrees.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    if not isinstance(result, Result):
        raise TypeError("assert_clean takes the Result of sim.run or sim.audit")
    differs = result.diff is not None and result.diff.step is not None
    disagrees = result.cross_check is not None and result.cross_check.verdict == "disagree"
    if result.status != "clean" or differs or disagrees:
        from sim.report.terminal import plain_text  # Only a failure pays for importing rich.

        report = plain_text(replace(result, expected="clean"))
        raise AssertionError(f"kvsan: {result.scenario} is not clean\n\n{report}")
