"""Read a text file in pieces, gzipped or not. Nothing seeks, so the file may be a pipe."""

import codecs
import io
import json
import math
import os
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from sim.errors import InputError, excerpt

STDIN = "/dev/stdin"
MAX_LINE_CHARS = 4 << 20
MAX_BLANK_CHARS = 16 << 20
MAX_GZIP_RATIO = 250
ANY_GZIP_BYTES = 16 << 20
"""Up to this size, content may be packed at any ratio."""

_STRING_OR_SPACE = r"""("(?:\\.|[^"\\\n])*+"?|'[^'\n]*+'?)|\u00a0"""
_CHUNK_BYTES = 1 << 16


def require_rereadable(path: str | None) -> None:
    """Refuse a pipe for work that reads its input several times."""
    if path and not os.path.isfile(path):
        exists = os.path.exists(path)
        cause = "save it as a file: it is read many times" if exists else "no such file"
        raise InputError(f"{path}: {cause}")


def text_chunks(path: Path, name: str, errors: str = "replace") -> Generator[str, None, None]:
    """Yield the text in one chunk or more, with line feeds only. Errors call the file `name`.

    In a trace only digits and ASCII names carry meaning, so by default other text may be in any
    encoding.
    """
    if "\0" in str(path):
        raise InputError(f"{excerpt(name)}: not a file name")
    try:
        with ExitStack() as cleanup:
            read, room = _open(path, cleanup)
            data, blank = read(_CHUNK_BYTES), 0
            characters = codecs.getincrementaldecoder(json.detect_encoding(data))(errors)
            decode = io.IncrementalNewlineDecoder(characters, translate=True).decode
            yield _require_text(decode(data), name)
            while data := read(_CHUNK_BYTES):
                text, room = decode(data), room - len(data)
                blank = blank + len(text) if text.isspace() else 0
                if blank > MAX_BLANK_CHARS:
                    raise InputError(f"{name}: over {MAX_BLANK_CHARS:,} blank characters in a row")
                if room < 0:
                    raise InputError(
                        f"{name}: it unpacks to over {MAX_GZIP_RATIO} times its size; "
                        "if that is right, unpack it first"
                    )
                yield text
            yield decode(b"", final=True)
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name}: cannot read the file: {cause}") from None


def _open(path: Path, cleanup: ExitStack) -> tuple[Callable[[int], bytes], float]:
    """Return a function that reads the content, and the number of bytes that it may unpack to."""
    file: io.BufferedReader
    if path == Path(STDIN) and sys.stdin and not path.is_file():
        file = io.BufferedReader(sys.stdin.buffer)  # type: ignore[arg-type]
        cleanup.callback(file.detach)  # Standard input stays open.
    else:
        file = cleanup.enter_context(path.open("rb"))
    if not file.peek(2).startswith(b"\x1f\x8b"):
        return file.read, math.inf
    from gzip import GzipFile

    packed = path.stat().st_size if path.is_file() else math.inf
    # Unlike read, read1 hands over what comes before the fault of a file that is cut off.
    return GzipFile(fileobj=file, mode="rb").read1, max(ANY_GZIP_BYTES, MAX_GZIP_RATIO * packed)


def _require_text(start: str, name: str) -> str:
    if start.startswith("version https://git-lfs"):
        raise InputError(f"{name}: this is a Git LFS pointer; fetch the file with git lfs pull")
    if re.match(r"[^\0-\x08\n]*+[\0-\x08]", start):
        raise InputError(
            f"{name}: this is not text, plain or gzipped once; unpack a zip or tar archive or "
            "the like, and save an Excel workbook, a Parquet file or a database as CSV"
        )
    return start


def split_lines(chunks: Iterable[str], name: str) -> Iterator[str]:
    """Yield every line, blank or not, without its ending."""
    done, rest = 0, ""
    for chunk in chunks:
        lines = (rest + chunk).split("\n")
        if len(lines[0]) > MAX_LINE_CHARS:
            raise InputError(f"{name}: line {done + 1}: longer than {MAX_LINE_CHARS:,} characters")
        rest = lines.pop()
        done += len(lines)
        yield from lines
    yield rest


def numbered_lines(path: Path, name: str) -> Generator[tuple[int, str], None, None]:
    """Yield the lines that are neither blank nor comments, each after its number."""
    with closing(text_chunks(path, name)) as chunks:
        for number, line in enumerate(split_lines(chunks, name), 1):
            if line.strip() and not is_comment(line):
                yield number, line


def is_comment(line: str) -> bool:
    """Tell whether the line is a comment, or the fence of a code block that was copied along."""
    return line.lstrip().startswith(("#", "//", "```"))


def as_typed(text: str) -> str:
    """Undo what copying from a web page or a chat adds: a code fence, and no-break spaces."""
    if text.lstrip().startswith("```"):
        text = re.sub(r"(?m)^[ \t]*```[a-zA-Z]*[ \t\r]*$", "", text)
    if "\u00a0" in text:
        text = re.sub(_STRING_OR_SPACE, lambda found: found[1] or " ", text)
    return text
