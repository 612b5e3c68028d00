"""These are the vLLM releases whose planning is modelled."""

import re

from sim.errors import CannotCheck, excerpt

VERSIONS = ("0.26.0", "0.27.0", "0.33.0")
DEFAULT_VERSION = VERSIONS[-1]
AMENDED = "0.35.0"
"""It is planned as the default, with its few changes to planning on top."""
RELEASES = (*VERSIONS, AMENDED)

_TWINS = {"0.27.1": "0.27.0"}
"""The Python code of these two differs only in a drafter that is not modelled."""
_FINAL = re.compile(r"v?(\d+\.\d+)(\.\d+)?(\+(cu\d+|rocm\d+|cpu))?")


def known_release(asked: str) -> str | None:
    """Return the one of `RELEASES` that `asked` names, if it names any."""
    match = _FINAL.fullmatch(asked.strip())
    release = match[1] + (match[2] or ".0") if match else ""
    release = _TWINS.get(release, release)
    return release if release in RELEASES else None


def require_release(asked: str) -> str:
    if release := known_release(asked):
        return release
    raise CannotCheck(
        f"vLLM {excerpt(asked)}: kvsan does not know how that release plans its cache",
        f"give --vllm-version, with the one of {', '.join(RELEASES)} that you will run",
    )
