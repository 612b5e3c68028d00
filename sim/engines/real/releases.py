"""Choose the code of an engine that is judged, and fetch a release into the cache if need be."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sim.cache import cache_folder
from sim.errors import CannotCheck, InputError, excerpt

RELEASE = re.compile(r"v?(\d+\.\d+)(\.\d+((rc|\.post)\d+)?)?")
COPY_PREFIX = "kvsan-checkout-"
_CPU_TORCH = "--extra-index-url=https://download.pytorch.org/whl/cpu"

Progress = Callable[[str, int, int], None]


class Checkout(NamedTuple):
    """A checkout runs from a copy, so that nothing is ever written into the user's folder."""

    origin: str
    """It reads FOLDER or FOLDER@COMMIT, as --checkout takes it."""
    copy: str
    """This folder holds the package."""


def numbers_of(version: str) -> tuple[int, ...] | None:
    """A checkout without tags calls itself dev or 0.1.dev..., and has no release."""
    numbers = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    return tuple(map(int, numbers.groups())) if numbers else None


def home() -> Path:
    return cache_folder("engines") / sys.implementation.cache_tag


class Releases:
    """The choice lies in the environment, so that a search's other processes follow it."""

    def __init__(self, package: str, title: str, table: Path) -> None:
        self.package, self.title = package, title
        self.variable = f"KVSAN_{package.upper()}_VERSION"
        self.checkout_variable = f"KVSAN_{package.upper()}_COPY"
        self.table = tomllib.loads(table.read_text())
        self.tested: tuple[str, ...] = tuple(self.table["transformers"])

    @property
    def install_guide(self) -> str:
        option = f"--{self.package}-version V"
        fetches = "and kvsan installs what that needs without the GPU libraries"
        return f"give {option}, or --checkout FOLDER for a source tree, {fetches}"

    def later_than(self, version: str) -> list[str]:
        own = numbers_of(version)
        return [one for one in self.tested if own and (numbers_of(one) or ()) > own]

    def spelled_out(self, version: str) -> str:
        """Take v0.33 for 0.33.0, and refuse what is no release that kvsan drives."""
        if not (match := RELEASE.fullmatch(version.strip())):
            advice = f"write it as in {self.tested[-1]}"
            raise InputError(f"{excerpt(version)} is no release of {self.title}; {advice}")
        version = match[1] + (match[2] or ".0")
        self.require_supported(version)
        return version

    def require_supported(self, version: str) -> None:
        if (numbers := numbers_of(version)) and numbers < (numbers_of(self.tested[0]) or ()):
            what = f"{self.title} {version} is not supported"
            raise CannotCheck(what, f"kvsan drives {self.tested[0]} and later")

    def require_installed(self) -> None:
        if not (self.chosen() or self.checkout()) and find_spec(self.package) is None:
            what = f"{self.title} is not installed for {sys.executable}"
            raise CannotCheck(what, self.install_guide)

    def chosen(self) -> str | None:
        """With no choice, the package that Python would import is judged."""
        return self.spelled_out(version) if (version := os.environ.get(self.variable)) else None

    def checkout(self) -> Checkout | None:
        """A checkout stands in front of the chosen release, and borrows the packages of that."""
        given = os.environ.get(self.checkout_variable)
        return Checkout(*json.loads(given)) if given else None

    def arguments(self) -> list[str]:
        """Return the options with which another command makes the same choice."""
        if checkout := self.checkout():
            return ["--checkout", checkout.origin]
        return [f"--{self.package}-version", version] if (version := self.chosen()) else []

    def by_default(self) -> str | None:
        """Return the release for a command that cannot do without one, and is told of none."""
        return None if self.chosen() or find_spec(self.package) else self.tested[-1]

    @contextmanager
    def using(
        self,
        version: str | None,
        progress: Progress | None = None,
        checkout: Checkout | None = None,
    ) -> Iterator[None]:
        """With neither a version nor a checkout, the choice stays as it is."""
        before = {one: os.environ.get(one, "") for one in (self.variable, self.checkout_variable)}
        if version or checkout:
            os.environ[self.variable] = self.spelled_out(version) if version else ""
            os.environ[self.checkout_variable] = json.dumps(checkout) if checkout else ""
        try:
            self.folders(progress)
            yield
        finally:
            os.environ.update(before)

    def folders(self, progress: Progress | None = None) -> list[str]:
        """Return what must stand before `sys.path`, so that the chosen code is imported."""
        version, first = self.chosen(), [checkout.copy] if (checkout := self.checkout()) else []
        if not version or (version == self.installed() and find_spec("triton")):
            return first
        return [*first, *map(str, self.fetch(version, progress))]

    def installed(self) -> str | None:
        """Return the version of the package that Python would import, if its metadata says it."""
        spec = PathFinder.find_spec(self.package) or find_spec(self.package)
        beside = [str(Path(spec.origin).parents[1])] if spec and spec.origin else []
        found = metadata.distributions(name=self.package, path=beside)
        return next((one.version.partition("+")[0] for one in found), None)

    def cached(self) -> dict[str, Path]:
        lead = f"{self.package}-"
        found = {one.name.removeprefix(lead): one for one in home().glob(f"{lead}[0-9]*")}
        return dict(sorted(found.items(), key=lambda item: numbers_of(item[0]) or ()))

    def remove(self, version: str) -> None:
        """What all releases share goes with the last of them."""
        if version not in (known := self.cached()):
            raise InputError(f"{self.title} {version} is not in {home()}")
        with TemporaryDirectory(dir=home(), prefix=".") as doomed:
            known[version].rename(Path(doomed, version))  # No run may find half of it.
        if not any(home().glob("*-[0-9]*")):
            shutil.rmtree(home())

    def fetch(self, version: str, progress: Progress | None = None) -> list[Path]:
        """Return the folders that hold a release and what it needs. Install any that is missing."""
        lacking = (one for one in ("torch", "triton") if not find_spec(one))
        parts = [f"{self.package}-{version}", self.table["shared"], *lacking]
        missing = [part for part in parts if not (home() / part).is_dir()]
        for done, part in enumerate(missing):
            if progress:
                progress(f"installing {part}", done, len(missing))
            home().mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=home(), prefix=".") as scratch:
                draft = Path(scratch, part)
                if part == parts[0]:
                    self._install_release(version, draft)
                else:
                    self._install_shared(part, version, draft)
                try:
                    draft.rename(home() / part)
                except OSError:
                    if not (home() / part).is_dir():  # Otherwise, another kvsan was quicker.
                        raise
        return [home() / part for part in parts]

    def _install_shared(self, part: str, version: str, folder: Path) -> None:
        self._pip(version, folder, *[_CPU_TORCH] * (part == "torch"), *self.table[part])
        if alone := self.table.get(f"{part}_alone"):
            self._pip(version, folder, "--no-deps", *alone)

    def _install_release(self, version: str, folder: Path) -> None:
        self._pip(version, folder, "--no-deps", f"{self.package}=={version}")
        for pattern in self.table["for_a_gpu"]:
            for binary in folder.glob(pattern):
                binary.write_bytes(b"")
        (own,) = metadata.distributions(name=self.package, path=[str(folder)])
        required = (one for one in own.requires or () if "extra" not in one)
        needs = {re.split(r"[^\w-]", one)[0]: one for one in required}
        if alone := [needs[one] for one in self.table["own_alone"] if one in needs]:
            self._pip(version, folder, "--no-deps", *alone)
        pin = self.table["transformers"].get(version)
        self._pip(version, folder, f"transformers=={pin}" if pin else needs["transformers"])

    def _pip(self, version: str, folder: Path, *words: str) -> None:
        """Only wheels are taken, since building a package would run its code."""
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-input"]
        command += ["--only-binary=:all:", "--retries=1", "--no-user", f"--target={folder}", *words]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = (done.stderr.strip().splitlines() or ["pip failed"])[-1].removeprefix("ERROR: ")
            fetch = f"fetch {version}" + f" --engine {self.package}" * (self.package != "vllm")
            raise CannotCheck(
                f"{self.title} {version}, which is not cached and cannot be installed ({cause})",
                f"if that release exists, run `kvsan engines {fetch}` beforehand, where "
                "pip reaches its index",
            )
