"""This is what kvsan must know of an engine's project in order to run its code."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch

from sim.engines.real.releases import Releases


@dataclass(frozen=True, eq=False)
class Project:
    releases: Releases
    server: str
    """This module of kvsan's runs the engine in the child process."""
    variables: tuple[str, ...]
    """The engine reads the environment variables that begin like this."""
    log_advice: str
    parts: Mapping[str, tuple[str, ...]]
    """These patterns name the KV code within the package. A file belongs to its first match."""
    package_in_checkout: str
    stood_in_for: tuple[str, ...] = ()
    """These parts are imported and do not run, so a search states no coverage of them."""
    generated: tuple[str, ...] = ()
    """The build adds these files to the package, so they are no part of a change."""
    kernels: tuple[str, ...] = ()
    """These files of a checkout hold compiled KV code, which kvsan never runs."""
    not_copied: tuple[str, ...] = ".pyc", ".h", ".hpp", ".cuh", ".inl"
    """A checkout runs without the files of its package whose names end like this."""

    @property
    def package(self) -> str:
        return self.releases.package

    @property
    def title(self) -> str:
        return self.releases.title

    def part_of(self, file: str) -> str | None:
        return next((part for part, shapes in self.parts.items() if matches(file, shapes)), None)


def matches(file: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(file, pattern) for pattern in patterns)
