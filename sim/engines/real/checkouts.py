"""Copy an engine's code out of a folder or a git commit. The checkout itself is only read."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sim.engines.real.project import Project, matches
from sim.engines.real.releases import COPY_PREFIX, Checkout, Progress, numbers_of
from sim.errors import InputError, excerpt

LARGEST_BYTES = 1 << 22
"""A larger file is a binary for a GPU, of which only the name is of use."""
_LINK, _SUBMODULE = "120000", "160000"


class GitError(InputError):
    """git is missing, or has failed."""


class Source(NamedTuple):
    package: Path
    commit: str | None = None
    """Without one, it is the folder as it stands."""


def git(folder: Path, *words: str, given: bytes = b"") -> bytes:
    command = ["git", "--no-optional-locks", "-C", str(folder), *words]
    try:
        done = subprocess.run(command, input=given, capture_output=True)
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise GitError(f"{folder}: git {words[0]}: {cause.removeprefix('fatal: ') or 'it failed'}")
    return done.stdout


def git_says(folder: Path, *words: str) -> str:
    return os.fsdecode(git(folder, *words)).strip()


def commit_of(package: Path, revision: str) -> str | None:
    """Return None if the repository has no such revision. It may raise `GitError`."""
    git(package, "rev-parse", "--git-dir")
    with suppress(GitError):
        return git_says(
            package, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        )
    return None


def package_in(project: Project, folder: Path) -> Path | None:
    """A folder may be a checkout, hold the package as site-packages does, or be the package."""
    folder = Path(os.path.abspath(folder))
    places = [folder / project.package_in_checkout, folder / project.package]
    places += [folder] * (folder.name == project.package)
    return next((one for one in places if os.path.isfile(one / "__init__.py")), None)


def package_here(project: Project) -> Path | None:
    """Return the package of the checkout in which the user stands."""
    folders = Path.cwd(), *Path.cwd().parents
    for folder in folders:
        if (package := package_in(project, folder)) or (folder / ".git").exists():
            return package
    return None


def source_named(project: Project, word: str) -> Source | None:
    """Read FOLDER or FOLDER@REVISION. Return None if the word names no folder with the package."""
    if package := package_in(project, Path(word)):
        return Source(package)
    for at in re.finditer("@", word):
        if at.start() and (package := package_in(project, Path(word[: at.start()]))):
            if not (commit := commit_of(package, revision := word[at.end() :])):
                raise InputError(f"{word}: that checkout has no revision {excerpt(revision)}")
            return Source(package, commit)
    return None


def root_of(project: Project, package: Path) -> Path:
    own = Path(project.package_in_checkout)
    return package.parents[len(own.parts) - 1 if package.match(str(own)) else 0]


def release_for(project: Project, source: Source) -> str | None:
    """Return the release whose packages a checkout borrows, or None if this Python has them."""
    releases = project.releases
    installed = any(metadata.distributions(name=project.package))
    if installed and all(map(find_spec, ("torch", "triton", "transformers"))):
        return None
    tag = ""
    with suppress(GitError):
        options = "--tags", "--abbrev=0", "--match=v[0-9]*"
        tag = git_says(source.package, "describe", *options, source.commit or "HEAD")
    own = numbers_of(tag.removeprefix("v"))
    # One that is cached serves as well as any, and saves a download.
    known = [one for one in releases.tested if one in releases.cached()] or list(releases.tested)
    return next((one for one in known if own and (numbers_of(one) or ()) >= own), known[-1])


@contextmanager
def copied(project: Project, source: Source) -> Iterator[Checkout]:
    """The copy has the package, and beside it the checkout's compiled KV code, to compare."""
    root = root_of(project, source.package)
    files = _in_commit(project, source) if source.commit else _in_folder(project, source.package)
    with TemporaryDirectory(prefix=COPY_PREFIX) as copy:
        for name, content in files:
            (target := Path(copy, name)).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
        origin = f"{root}@{source.commit[:12]}" if source.commit else str(root)
        if not Path(copy, project.package, "__init__.py").exists():
            raise InputError(f"{origin}: git has no package {project.package} in this commit")
        yield Checkout(origin, copy)


@contextmanager
def in_force(
    project: Project, folder: str | None, version: str | None, progress: Progress | None
) -> Iterator[None]:
    """Judge FOLDER[@REVISION], or without one the release."""
    with ExitStack() as stack:
        checkout = None
        if folder:
            if not (source := source_named(project, folder)):
                cause = f"no such folder holds {project.package}'s source"
                raise InputError(f"--checkout {folder}: {cause}")
            checkout = stack.enter_context(copied(project, source))
            version = version or release_for(project, source)
        with project.releases.using(version, progress, checkout):
            yield


@contextmanager
def edited(package: Path, texts: Mapping[str, bytes | None]) -> Iterator[Checkout]:
    """Yield a copy of a package in which some files have another text, or with None are gone."""
    with TemporaryDirectory(prefix=COPY_PREFIX) as copy:
        own, ignored = Path(copy, package.name), shutil.ignore_patterns("__pycache__")
        shutil.copytree(package, own, copy_function=os.symlink, ignore=ignored)
        for file, text in texts.items():
            (own / file).unlink(missing_ok=True)
            if text is not None:
                (own / file).parent.mkdir(parents=True, exist_ok=True)
                (own / file).write_bytes(text)
        yield Checkout(copy, copy)


def _kernel_folders(project: Project) -> set[str]:
    return {pattern.partition("/")[0] for pattern in project.kernels}


def _is_wanted(project: Project, name: str) -> bool:
    if not name.startswith(f"{project.package}/"):
        return matches(name, project.kernels)
    return not name.endswith(project.not_copied) and ".git" not in name.split("/")


def _in_folder(project: Project, package: Path) -> Iterator[tuple[str, bytes]]:
    root = root_of(project, package)
    tops = {project.package: package, **{one: root / one for one in _kernel_folders(project)}}
    for top, start in tops.items():
        for folder, _, files in os.walk(start, followlinks=True):
            lead = top + folder.removeprefix(str(start))
            for file in files:
                path = Path(folder, file)
                if _is_wanted(project, name := f"{lead}/{file}") and path.is_file():
                    try:
                        yield (
                            name,
                            b"" if path.stat().st_size > LARGEST_BYTES else path.read_bytes(),
                        )
                    except OSError as error:
                        raise InputError(f"{path}: cannot read it: {error.strerror}") from None


def _in_commit(project: Project, source: Source) -> Iterator[tuple[str, bytes]]:
    root, objects, links = root_of(project, source.package), {}, set()
    tops = {project.package: source.package}
    tops |= {one: root / one for one in _kernel_folders(project) if (root / one).is_dir()}
    for top, folder in tops.items():
        listing = git(folder, "ls-tree", "-r", "-z", source.commit or "")
        for entry in filter(None, os.fsdecode(listing).split("\0")):
            about, _, file = entry.partition("\t")
            mode, _, digest = about.split()
            if mode != _SUBMODULE and ".." not in file.split("/"):
                objects[f"{top}/{file}"] = digest
                links |= {f"{top}/{file}"} if mode == _LINK else set()
    wanted = {name: digest for name, digest in objects.items() if _is_wanted(project, name)}
    for name in links & wanted.keys():  # git follows a link for us, if it stays in the commit.
        top, _, file = name.partition("/")
        wanted[name] = f"{source.commit}:./{os.path.relpath(tops[top] / file, source.package)}"
    binaries = {name for name in wanted if name.endswith(".so")}
    yield from ((name, b"") for name in binaries)
    names = [name for name in wanted if name not in binaries]
    asked = os.fsencode("".join(f"{wanted[name]}\n" for name in names))
    answer = BytesIO(git(source.package, "cat-file", "--batch", "--follow-symlinks", given=asked))
    for name in names:
        *kind, size = answer.readline().split()
        if not size.isdigit():
            raise GitError(f"{root}: git does not have {name} of {source.commit}; fetch it")
        content = answer.read(int(size) + 1)[:-1]
        if kind[-1] == b"blob":
            yield name, content
        elif kind == [b"symlink"] and (target := Path(os.fsdecode(content))).is_file():
            yield name, target.read_bytes()
