"""kvsan keeps what is slow to get again in the user's cache folder."""

import os
import pickle
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "kvsan", name)


def stamp(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Return something that changes whenever one of these files does."""
    return [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in sorted(files)]


class Memo:
    """This is one answer on disk. The key's repr must name all that the answer depends on."""

    def __init__(self, *key: object) -> None:
        digest = blake2b(repr((_own_code(), key)).encode(), digest_size=16).hexdigest()
        self._path = cache_folder("answers") / digest

    def get(self) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return pickle.loads(self._path.read_bytes())
        return None

    def put(self, answer: object) -> None:
        with suppress(OSError):  # A cache that cannot be used costs only time.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=self._path.parent, delete=False) as file:
                pickle.dump(answer, file)
            os.replace(file.name, self._path)


@cache
def _own_code() -> list[tuple[str, int, int]]:
    return stamp(Path(__file__).parent.rglob("*.py"))
