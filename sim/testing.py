"""This assertion is for other projects' test suites."""

from dataclasses import replace

from sim.result import Result
from sim.status import Exit


def assert_clean(result: Result) -> None:
    """Fail, with the whole report, unless a run or an audit found nothing.

    It also fails on a refusal, an unchecked run, a difference from vLLM and a cross-check that
    disagrees.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    if not isinstance(result, Result):
        raise TypeError("assert_clean takes the Result of sim.run or sim.audit")
    result = replace(result, expected="clean", also_expected=())
    if result.exit_status != Exit.OK:
        from sim.report.terminal import plain_text  # Only a failure pays for importing rich.

        report = plain_text(result)
        raise AssertionError(f"kvsan: {result.scenario} is not clean\n\n{report}")
