"""Write a page through the command line, and read its document back."""

import base64
import gzip
import json
import re
import shlex
from pathlib import Path

from tests.support import command

LAPTOP, PHONE = (1366, 768), (390, 664)
FLAWS = Path(__file__).with_name("flaws.js").read_text("utf-8").rstrip(";\n")

HEADLINE_FAULTS = [
    "stale-page-reuse",
    "ring-overwrite",
    "block-size-mismatch",
    "kv-scales-ignored",
    "kv-dtype-inferred",
]

BUSY = {
    "config": {
        "num_blocks": 150,
        "prefix_caching": True,
        "max_model_len": 512,
        "groups": [
            {"kind": "full", "block_size": 32, "dtype": "fp8"},
            {"kind": "sliding", "block_size": 16, "window": 64, "dtype": "bf16"},
        ],
    },
    "workload": {
        "step_ms": 10,
        "synthetic": {
            "count": 150,
            "rate": 20,
            "prompt": {"min": 70, "max": 200},
            "output": {"min": 20, "max": 200},
            "prefixes": 2,
            "prefix_length": {"min": 64, "max": 64},
        },
    },
}
"""This run is too long and too large to be drawn whole. It preempts, hits and zeroes."""


def saved(folder, document):
    (folder / "scenario.json").write_text(json.dumps(document))
    return shlex.quote(str(folder / "scenario.json"))


def status_of(result):
    """Return the exit status that a result's JSON calls for."""
    return 2 if result["status"] == "unchecked" else int(not result["as_expected"])


def write(folder, arguments, flags=""):
    """Return the page's path, and what --json printed."""
    path = folder / "page.html"
    ran = command(f"{arguments} --json --html {shlex.quote(str(path))} {flags}")
    result = json.loads(ran.out)
    assert ran.status == status_of(result), ran.err
    return path, result


def document_of(path):
    (packed,) = re.findall(r'<script id="data"[^>]*>(.*?)</script>', path.read_text("utf-8"))
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def frame_at(side, step):
    (frame,) = [frame for frame in side["frames"] if frame["step"] == step]
    return frame


def block_in(frame, block, pool="device"):
    (found,) = [one for one in frame["pools"][pool]["blocks"] if one["id"] == block]
    return found


def shown_step(tab):
    return tab.locator("#transport output").inner_text()


def texts(tab, selector):
    return tab.locator(selector).all_text_contents()


def page_of_block(tab, block):
    return tab.get_by_role("button", name=re.compile(f"^block {block},")).first
