"""The vLLM releases whose planning is modelled."""

import re

from sim.core.errors import InputError, excerpt

VERSIONS = ("0.26.0", "0.27.0", "0.33.0")
DEFAULT_VERSION = VERSIONS[-1]
AMENDED = "0.35.0"
"""It is planned as the default, with its few changes to planning on top."""


def modelled_version(asked: str) -> tuple[str, bool]:
    """The nearest modelled release at or below `asked`, and whether it is that very one."""
    release, final = _release(asked)
    below = [version for version in VERSIONS if _numbers(version) <= release]
    if not below:
        raise InputError(f"vLLM {asked} is older than {VERSIONS[0]}, the oldest that is modelled")
    return below[-1], _numbers(below[-1]) == release and final


def is_amended(asked: str) -> bool:
    return _release(asked)[0] >= _numbers(AMENDED)


def _release(asked: str) -> tuple[tuple[int, ...], bool]:
    match = re.fullmatch(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?([.+a-z][\w.+-]*)?", asked.strip())
    if match is None:
        raise InputError(f"vLLM version: expected one like {DEFAULT_VERSION}, got {excerpt(asked)}")
    release = tuple(int(part or 0) for part in match.groups()[:3])
    return release, (match[4] or "+").startswith("+")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
