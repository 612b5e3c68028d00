"""Write a file whole or not at all."""

import gzip
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from sim.core.errors import InputError


@contextmanager
def atomic_text(path: Path) -> Iterator[TextIO]:
    """The file appears only if the block ends without an exception. A name in .gz is compressed."""
    target = Path(os.path.realpath(path))
    if os.path.exists(target) and not target.is_file():
        raise InputError(f"{path}: cannot write here: it is not a regular file")
    draft = target.with_name(f".{target.name[:100]}.{os.getpid()}.part")
    try:
        with ExitStack() as files:
            raw: io.BufferedIOBase = files.enter_context(draft.open("wb"))
            if path.suffix == ".gz":
                raw = files.enter_context(gzip.GzipFile("", "wb", 6, raw, mtime=0))
            yield files.enter_context(io.TextIOWrapper(raw, "utf-8", newline="\n"))  # type: ignore[type-var]
        draft.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot write the file: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
