"""This module writes the verdict of a search as JUnit XML, which CI services display."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple
from xml.etree import ElementTree

from sim.report.console import printable
from sim.status import Unchecked


class Mark(StrEnum):
    FAILURE = "failure"
    ERROR = "error"
    SKIPPED = "skipped"


class Case(NamedTuple):
    group: str
    name: str
    mark: Mark | None = None
    """A case without one has passed."""
    message: str = ""
    details: str = ""


def unchecked_cases(entries: Iterable[Unchecked]) -> Iterator[Case]:
    return (Case("unchecked", one.what, Mark.ERROR, str(one)) for one in entries)


def junit_xml(suite: str, seconds: float, cases: list[Case]) -> str:
    marks = Counter(case.mark for case in cases)
    about = {
        "name": suite,
        "tests": str(len(cases)),
        "failures": str(marks[Mark.FAILURE]),
        "errors": str(marks[Mark.ERROR]),
        "skipped": str(marks[Mark.SKIPPED]),
        "time": f"{seconds:.2f}",
    }
    root = ElementTree.Element("testsuites", about)
    parent = ElementTree.SubElement(root, "testsuite", about)
    for case in cases:
        names = {"classname": f"{suite}.{case.group}", "name": printable(case.name)}
        element = ElementTree.SubElement(parent, "testcase", names)
        details = "\n".join(map(printable, case.details.splitlines()))
        if case.mark:
            ElementTree.SubElement(
                element, case.mark, message=printable(case.message)
            ).text = details
        elif details:
            ElementTree.SubElement(element, "system-out").text = details
    ElementTree.indent(root)
    # In ASCII, it is right whatever the encoding of the terminal or the pipe.
    return str(ElementTree.tostring(root, "us-ascii", xml_declaration=True), "ascii")
