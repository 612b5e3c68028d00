"""This pytest plugin prints each failure at once, so that a run that is killed has shown it."""

import pytest


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.failed:
        print(f"\n{report.nodeid} failed:\n{report.longreprtext}\n", flush=True)
