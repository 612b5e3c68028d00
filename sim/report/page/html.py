"""A document, the style sheet and the scripts become one file that needs nothing else.

There is no build step. The page needs a browser from mid-2024 or later. Its tests look for Chromium
on PATH or in KVSAN_CHROMIUM, and for Firefox and WebKit, and skip those that are missing. The
charts take 12 kB of a page of about 140 kB, and use no library: compressed and inlined, Bokeh would
add 470 kB and Plotly 1.9 MB.
"""

import gzip
import json
from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from sim.atomic import atomic_text
from sim.report.console import printable
from sim.report.page.frames import drawn_blocks
from sim.report.page.touches import Json

MAX_DATA_BYTES = 4_500_000
"""With the scripts, a page stays under 5 MB."""

_STYLES = ("page.css", "story.css", "review.css", "figure.css", "overlays.css")
_SCRIPTS = (
    *("dom.js", "model.js", "focus.js", "slots.js", "legend.js", "startup.js", "batch.js"),
    *("ring.js", "codecs.js", "streams.js", "tables.js", "memory.js", "figure.js", "charts.js"),
    *("lanes.js", "course.js", "history.js", "export.js", "story.js", "step.js", "review.js"),
    *("links.js", "app.js"),
)


def write_page(path: Path, document: Json) -> None:
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    page = Template(_asset("page.html")).substitute(
        title=escape(printable(document["name"])),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        style="\n".join(map(_asset, _STYLES)),
        data=_fitted(document),
        script=script,
    )
    with atomic_text(path) as file:
        file.write(page)


def _asset(name: str) -> str:
    return (files("sim.report.page") / "assets" / name).read_text(encoding="utf-8")


def _fitted(document: Json) -> str:
    """Until it fits, the half of the steps that lies furthest from a finding is left out."""
    faults = document["review"]["faults"] if "review" in document else [{"run": document}]
    runs = [fault["run"]["sides"] for fault in faults if fault["run"]]
    while len(packed := _packed(document)) > MAX_DATA_BYTES and sum(map(_halve, runs)):
        pass
    return packed


def _halve(sides: list[Json]) -> bool:
    """Say whether there was a step to leave out."""
    findings = [finding for side in sides for finding in side["findings"]]
    events = (event for finding in findings for event in (finding, *finding["history"]))
    told = {event["step"] for event in events} - {None} or {0}
    drawn = {frame["step"] for side in sides for frame in side["frames"]}
    steps = sorted(drawn, key=lambda step: min(abs(step - other) for other in told))
    kept = set(steps[: len(steps) // 2])
    for side in sides:
        side["frames"] = [frame for frame in side["frames"] if frame["step"] in kept]
        side["histories"] = {key: side["histories"][key] for key in drawn_blocks(side["frames"])}
        side["drawn_whole"] = False
    return bool(steps)


def _packed(document: Json) -> str:
    """Frames repeat each other, so they compress well; and base64 cannot end a script element."""
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    return b64encode(gzip.compress(text.encode(), mtime=0)).decode()
