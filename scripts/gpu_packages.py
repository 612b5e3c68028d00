"""Meet requirements with the packages that are installed, or else with the fetched wheels."""

from collections.abc import Iterable, Iterator
from importlib import invalidate_caches, metadata
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from packaging.requirements import Requirement
from packaging.tags import sys_tags
from packaging.utils import canonicalize_name, parse_wheel_filename


class Packages:
    """A wheel is unpacked to `folder`, which has to precede the installed packages on the path."""

    def __init__(self, wheels: Path, folder: Path) -> None:
        self._wheels = wheels
        self._folder = folder
        self.unpacked: dict[str, str] = {}
        """It gives the version of each package that came from a wheel."""

    def unmet(self, requirements: Iterable[str]) -> list[str]:
        """Return a sentence for each requirement that neither source can meet."""
        return [lack for text in requirements for lack in self._provide(Requirement(text), ())]

    def _provide(self, wanted: Requirement, needed_by: tuple[str, ...]) -> Iterator[str]:
        name = canonicalize_name(wanted.name)
        if name in needed_by or (wanted.marker and not wanted.marker.evaluate({"extra": ""})):
            return
        if not _is_met(wanted) and name not in self.unpacked:
            yield from self._unpack(wanted)
        if not _is_met(wanted):
            found = _version(name)
            lack = f"{name} {found} does not fit" if found else f"{name} is missing"
            yield f"{lack}: {(needed_by or ('kvsan',))[-1]} needs {name}{wanted.specifier}"
        elif name in self.unpacked:  # pip has seen to the needs of an installed package.
            for text in metadata.requires(name) or ():
                yield from self._provide(Requirement(text), (*needed_by, name))

    def _unpack(self, wanted: Requirement) -> Iterator[str]:
        tags, fitting = set(sys_tags()), []
        for path in self._wheels.glob("*-*-*-*-*.whl"):
            name, version, _, its_tags = parse_wheel_filename(path.name)
            is_wanted = name == canonicalize_name(wanted.name) and version in wanted.specifier
            if is_wanted and tags & its_tags:
                fitting.append((version, name, path))
        if fitting:
            version, name, path = max(fitting)
            try:
                with ZipFile(path) as wheel:
                    wheel.extractall(self._folder)
            except BadZipFile:
                yield f"{path} is damaged"
                return
            self.unpacked[name] = str(version)
            invalidate_caches()


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _is_met(wanted: Requirement) -> bool:
    version = _version(wanted.name)
    return version is not None and wanted.specifier.contains(version, prereleases=True)
