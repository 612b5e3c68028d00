"""Write a file whole or not at all."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from sim.errors import InputError, WriteError


@contextmanager
def atomic_text(path: Path) -> Iterator[TextIO]:
    """Open a file that appears only if the block raises nothing. A .gz file is compressed."""
    target = Path(os.path.realpath(path))
    if os.path.exists(target) and not target.is_file():
        raise WriteError(f"{path}: cannot write here: it is not a regular file")
    draft = target.with_name(f".{target.name[:100]}.{os.getpid()}.part")
    try:
        with ExitStack() as files:
            raw: io.BufferedIOBase = files.enter_context(draft.open("wb"))
            if path.suffix == ".gz":
                from gzip import GzipFile

                raw = files.enter_context(GzipFile("", "wb", 6, raw, mtime=0))
            yield files.enter_context(io.TextIOWrapper(raw, "utf-8", newline="\n"))  # type: ignore[type-var]
        draft.replace(target)
    except OSError as error:
        raise WriteError(f"{path}: cannot write the file: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(f"{path}: cannot make the folder: {error.strerror}") from None


def require_folder(path: Path) -> None:
    """Check, before long work, that this folder can be written to or be made."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise InputError(f"{path}: cannot write here: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{path}: cannot write here: {nearest} is not writable")


def same_file(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Tell whether two names lead to one file, which need not exist yet."""
    with suppress(OSError):
        return os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)


def protect_inputs(output: str | os.PathLike[str], inputs: Iterable[str | None]) -> None:
    """Refuse to write over a file that the run reads."""
    if any(same_file(source, output) for source in filter(None, inputs)):
        raise InputError(f"{output}: this run reads that file; write to another")


def require_target(path: Path, inputs: Iterable[str | None] = ()) -> None:
    """Check, before long work, that this file can be written and is none of the `inputs`."""
    protect_inputs(path, inputs)
    if os.path.exists(path) and not path.is_file():
        raise InputError(f"{path}: cannot write here: it is not a regular file")
    if not os.path.isdir(path.parent):
        raise InputError(f"{path}: cannot write the file: there is no folder {path.parent}")
    require_folder(path.parent)
