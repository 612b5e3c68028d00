"""Say how much of vLLM's own code a search has run, part by part."""

from dataclasses import dataclass, field
from fnmatch import fnmatch
from typing import NamedTuple

SCHEDULER = "scheduler"
PARTS = {
    SCHEDULER: ("v1/core/*",),
    "worker's tables, inputs and states": (
        *("v1/worker/block_table.py", "v1/worker/gpu_input_batch.py", "v1/worker/mamba_utils.py"),
        *("v1/worker/gpu/block_table.py", "v1/worker/gpu/input_batch.py"),
        *("v1/worker/gpu/states.py", "v1/worker/gpu/buffer_utils.py"),
        "v1/worker/gpu/model_states/*",
    ),
    "rest of the worker": ("v1/worker/*", "v1/spec_decode/*"),
    "attention backends": ("v1/attention/backends/*", "*/mla_attention.py", "*/qsa_*"),
    "connectors": ("distributed/kv_transfer/*", "v1/kv_offload/*", "v1/simple_kv_offload/*"),
}
"""A file belongs to the first part that it matches."""


def part_of(file: str) -> str | None:
    """Files are named from within the package."""
    return next(
        (part for part, shapes in PARTS.items() if any(fnmatch(file, one) for one in shapes)), None
    )


class Lines(NamedTuple):
    """Each statement of a file goes by the number of its first line."""

    reached: frozenset[int]
    total: int


@dataclass
class Coverage:
    """It has all the scheduler's files, and of the other parts those in which a function ran."""

    files: dict[str, Lines] = field(default_factory=dict)

    def update(self, other: "Coverage") -> None:
        for file, (reached, total) in other.files.items():
            earlier = self.files[file].reached if file in self.files else frozenset()
            self.files[file] = Lines(reached | earlier, total)

    def by_part(self) -> dict[str, tuple[int, int]]:
        """Return how many lines of each part were reached, and how many it has."""
        sums = {}
        for part in PARTS:
            if own := [lines for file, lines in self.files.items() if part_of(file) == part]:
                sums[part] = sum(len(one.reached) for one in own), sum(one.total for one in own)
        return sums

    def to_json(self) -> dict[str, dict[str, dict[str, int]]]:
        files = {file: (len(one.reached), one.total) for file, one in sorted(self.files.items())}
        return {
            name: {
                key: {"reached": reached, "lines": total} for key, (reached, total) in sums.items()
            }
            for name, sums in (("parts", self.by_part()), ("files", files))
        }
