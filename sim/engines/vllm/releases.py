"""Choose the release of vLLM that is judged, and fetch it into kvsan's cache if need be."""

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

from sim.cache import cache_folder
from sim.errors import CannotCheck, InputError, excerpt

VARIABLE = "KVSAN_VLLM_VERSION"
"""The choice lies in the environment, so that a search's other processes follow it."""
_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
TESTED: tuple[str, ...] = tuple(_TABLE["transformers"])
_CPU_TORCH = "--extra-index-url=https://download.pytorch.org/whl/cpu"
_LEAD = "vllm-"

Progress = Callable[[str, int, int], None]


def numbers_of(version: str) -> tuple[int, ...] | None:
    """A checkout without tags calls itself dev or 0.1.dev..., and has no release."""
    numbers = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    return tuple(map(int, numbers.groups())) if numbers else None


def later_than(version: str) -> list[str]:
    own = numbers_of(version)
    return [one for one in TESTED if own and (numbers_of(one) or ()) > own]


def spelled_out(version: str) -> str:
    """Take v0.33 for 0.33.0, and refuse what is no release that kvsan drives."""
    if not (match := re.fullmatch(r"v?(\d+\.\d+)(\.\d+((rc|\.post)\d+)?)?", version.strip())):
        raise InputError(f"{excerpt(version)} is no release of vLLM; write it as in {TESTED[-1]}")
    version = match[1] + (match[2] or ".0")
    require_supported(version)
    return version


def require_supported(version: str) -> None:
    if (numbers := numbers_of(version)) and numbers < (numbers_of(TESTED[0]) or ()):
        raise CannotCheck(f"vLLM {version} is not supported", f"kvsan drives {TESTED[0]} and later")


def chosen() -> str | None:
    """With no choice, the vLLM that Python would import is judged."""
    return spelled_out(version) if (version := os.environ.get(VARIABLE)) else None


def by_default() -> str | None:
    """Return the release for a command that cannot do without vLLM, and is told of none."""
    return None if chosen() or find_spec("vllm") else TESTED[-1]


@contextmanager
def using(version: str | None, progress: Progress | None = None) -> Iterator[None]:
    before = os.environ.get(VARIABLE, "")
    os.environ[VARIABLE] = spelled_out(version) if version else before
    try:
        folders(progress)
        yield
    finally:
        os.environ[VARIABLE] = before


def folders(progress: Progress | None = None) -> list[str]:
    """Return what must stand before `sys.path`, so that the chosen release is imported."""
    version = chosen()
    if not version or (version == installed() and find_spec("triton")):
        return []
    return [str(folder) for folder in fetch(version, progress)]


def installed() -> str | None:
    """Return the version of the vLLM that Python would import, if a package says it."""
    spec = PathFinder.find_spec("vllm") or find_spec("vllm")
    beside = [str(Path(spec.origin).parents[1])] if spec and spec.origin else []
    found = metadata.distributions(name="vllm", path=beside)
    return next((one.version.partition("+")[0] for one in found), None)


def home() -> Path:
    return cache_folder("engines") / sys.implementation.cache_tag


def cached() -> dict[str, Path]:
    found = {one.name.removeprefix(_LEAD): one for one in home().glob(f"{_LEAD}*")}
    return dict(sorted(found.items(), key=lambda item: numbers_of(item[0]) or ()))


def remove(version: str) -> None:
    """What all releases share goes with the last of them."""
    if version not in (known := cached()):
        raise InputError(f"vLLM {version} is not in {home()}")
    with TemporaryDirectory(dir=home(), prefix=".") as doomed:
        known[version].rename(Path(doomed, version))  # No run may find half of it.
    if len(known) == 1:
        shutil.rmtree(home())


def fetch(version: str, progress: Progress | None = None) -> list[Path]:
    """Return the folders that hold a release and what it needs. Install those that are missing."""
    parts = [_LEAD + version, "common", *(one for one in ("torch", "triton") if not find_spec(one))]
    missing = [part for part in parts if not (home() / part).is_dir()]
    for done, part in enumerate(missing):
        if progress:
            progress(f"installing {part}", done, len(missing))
        home().mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=home(), prefix=".") as scratch:
            _install(part, version, draft := Path(scratch, part))
            try:
                draft.rename(home() / part)
            except OSError:
                if not (home() / part).is_dir():  # Otherwise, another kvsan was quicker.
                    raise
    return [home() / part for part in parts]


def _install(part: str, version: str, folder: Path) -> None:
    if not part.startswith(_LEAD):
        _pip(version, folder, *[_CPU_TORCH] * (part == "torch"), *_TABLE[part])
        if alone := _TABLE.get(f"{part}_alone"):
            _pip(version, folder, "--no-deps", *alone)
        return
    _pip(version, folder, "--no-deps", f"vllm=={version}")
    for binary in folder.glob("vllm/**/*.so"):
        binary.write_bytes(b"")  # They are for a GPU, and only their names are of use here.
    (vllm,) = metadata.distributions(name="vllm", path=[str(folder)])
    needs = {re.split(r"[^\w-]", one)[0]: one for one in vllm.requires or () if "extra" not in one}
    _pip(version, folder, "--no-deps", *(needs[one] for one in _TABLE["own_alone"] if one in needs))
    pin = _TABLE["transformers"].get(version)
    _pip(version, folder, f"transformers=={pin}" if pin else needs["transformers"])


def _pip(version: str, folder: Path, *words: str) -> None:
    """Only wheels are taken, since building a package would run its code."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-input"]
    command += ["--only-binary=:all:", "--retries=1", "--no-user", f"--target={folder}", *words]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or ["pip failed"])[-1].removeprefix("ERROR: ")
        raise CannotCheck(
            f"vLLM {version}, which is not cached and cannot be installed ({cause})",
            f"if that release exists, run `kvsan engines fetch {version}` beforehand, where pip "
            "reaches its index",
        )
