"""A page quotes the lines around the place in an engine that a finding blames."""

import re
from pathlib import Path, PurePosixPath
from textwrap import dedent

from sim.report.page.touches import Json

LINES_BEFORE, LINES_AFTER = 3, 1
LONGEST_LINE = 200
_SOURCE = re.compile(r"(?P<file>\S+\.py):(?P<line>\d{1,9})\b")


def excerpt(source: str | None, package: str | None) -> Json | None:
    """Only a file of the engine's `package` is quoted, since a page is made to be shared."""
    if not (package and (place := _SOURCE.match(source or ""))):
        return None
    file, number = PurePosixPath(place["file"]), int(place["line"])
    if file.parts[0] != Path(package).name or ".." in file.parts:
        return None
    try:
        lines = (Path(package).parent / file).read_text("utf-8", "replace").split("\n")
    except OSError:
        return None
    if not 1 <= number <= len(lines):
        return None
    first = max(1, number - LINES_BEFORE)
    quoted = dedent("\n".join(lines[first - 1 : number + LINES_AFTER])).split("\n")
    return {"first": first, "blamed": number, "lines": [line[:LONGEST_LINE] for line in quoted]}
