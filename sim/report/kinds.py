"""This module reads the explanation of each kind of finding from kinds.toml."""

import tomllib
from pathlib import Path
from typing import NamedTuple

from sim.findings import FindingKind


class Explanation(NamedTuple):
    meaning: str
    cause: str
    remedy: str


_TABLES = tomllib.loads(Path(__file__).with_name("kinds.toml").read_text("utf-8"))
EXPLANATIONS: dict[str, Explanation] = {
    kind.value: Explanation(**_TABLES[kind]) for kind in FindingKind
}
