"""Say how much of an engine's own KV code a search has run, part by part."""

from dataclasses import dataclass, field
from typing import NamedTuple

Blocks = dict[str, frozenset[int]]
"""Under each file of the package stand the first lines of the basic blocks that have run."""


class Lines(NamedTuple):
    """Each statement of a file goes by the number of its first line."""

    part: str
    reached: frozenset[int]
    total: int


@dataclass
class Coverage:
    """It has all files of the first part, and of the others those in which a function ran."""

    files: dict[str, Lines] = field(default_factory=dict)
    parts: tuple[str, ...] = ()

    def update(self, other: "Coverage") -> None:
        self.parts = self.parts or other.parts
        for file, (part, reached, total) in other.files.items():
            earlier = self.files[file].reached if file in self.files else frozenset()
            self.files[file] = Lines(part, reached | earlier, total)

    def by_part(self) -> dict[str, tuple[int, int]]:
        """Return how many lines of each part were reached, and how many it has."""
        sums: dict[str, tuple[int, int]] = {}
        for part, reached, total in self.files.values():
            done, lines = sums.get(part, (0, 0))
            sums[part] = done + len(reached), lines + total
        return dict(sorted(sums.items(), key=lambda item: self.parts.index(item[0])))

    def to_json(self) -> dict[str, dict[str, dict[str, int]]]:
        files = {file: (len(one.reached), one.total) for file, one in sorted(self.files.items())}
        return {
            name: {
                key: {"reached": reached, "lines": total} for key, (reached, total) in sums.items()
            }
            for name, sums in (("parts", self.by_part()), ("files", files))
        }
