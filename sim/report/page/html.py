"""A document, the style sheet and the scripts become one file that needs nothing else."""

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
from sim.report.page.words import Json

MAX_DATA_BYTES = 4_500_000
"""With the scripts, a page stays under 5 MB."""

_STYLES = ("page.css", "overlays.css", "figure.css")
_SCRIPTS = (
    *("dom.js", "model.js", "slots.js", "startup.js", "batch.js", "ring.js", "codecs.js"),
    *("streams.js", "memory.js", "figure.js", "charts.js", "history.js", "export.js"),
    *("story.js", "app.js"),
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
    told = [
        event["step"]
        for side in document["sides"]
        for finding in side["findings"]
        for event in (finding, *finding["history"])
        if event["step"] is not None
    ]

    steps = sorted(
        {frame["step"] for side in document["sides"] for frame in side["frames"]},
        key=lambda step: min(abs(step - other) for other in told or [0]),
    )
    while len(packed := _packed(document)) > MAX_DATA_BYTES and steps:
        steps = steps[: len(steps) // 2]
        for side in document["sides"]:
            kept = side["frames"] = [frame for frame in side["frames"] if frame["step"] in steps]
            drawn = {
                f"{name}:{block['id']}"
                for frame in kept
                for name, pool in frame["pools"].items()
                for block in pool["blocks"]
            }
            side["histories"] = {key: side["histories"][key] for key in sorted(drawn)}
    return packed


def _packed(document: Json) -> str:
    """Frames repeat each other, so they compress well; and base64 cannot end a script element."""
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    return b64encode(gzip.compress(text.encode(), mtime=0)).decode()
