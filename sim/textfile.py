"""Read a text file in pieces, gzipped or not. Nothing seeks, so the file may be a pipe."""

import codecs
import io
import math
import os
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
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
_GZIP = b"\x1f\x8b"
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"7z\xbc\xaf": "a 7z archive; unpack it",
    b"SQLite format 3\0": "an SQLite database; save its table as CSV",
    b"ARROW1\0": "an Arrow file; save it as CSV or JSON Lines",
    b"PAR1": "a Parquet file; save it as CSV or JSON Lines",
    b"\x28\xb5\x2f\xfd": "packed with zstd; unpack it, or use gzip",
    b"\xfd7zXZ": "packed with xz; unpack it, or use gzip",
    b"BZh9": "packed with bzip2; unpack it, or use gzip",
    _GZIP: "gzipped twice; unpack it once",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with git lfs pull",
    b"<!DOCTYPE html": "a web page; download the raw file",
}


class BadLine(Exception):
    """A line cannot be read. The code that knows the file and the line number adds them."""


def require_rereadable(path: str | None) -> None:
    """Refuse a pipe for work that reads its input several times."""
    if path and not os.path.isfile(path):
        exists = os.path.exists(path)
        cause = "save it as a file: it is read many times" if exists else "no such file"
        raise InputError(f"{path}: {cause}")


def byte_chunks(path: Path, name: str) -> Generator[bytes, None, None]:
    """Yield the unpacked content in one chunk or more. Errors call the file `name`."""
    if "\0" in str(path):
        raise InputError(f"{excerpt(name)}: not a file name")
    try:
        with ExitStack() as cleanup:
            read, room = _open(path, cleanup)
            chunk = read(_CHUNK_BYTES)
            _require_text(chunk, name)
            yield chunk
            while chunk := read(_CHUNK_BYTES):
                room -= len(chunk)
                if room < 0:
                    raise InputError(
                        f"{name}: it unpacks to over {MAX_GZIP_RATIO} times its size; "
                        "if that is right, unpack it first"
                    )
                yield chunk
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
    if not file.peek(2).startswith(_GZIP):
        return file.read, math.inf
    from gzip import GzipFile

    packed = path.stat().st_size if path.is_file() else math.inf
    # Unlike read, read1 hands over what comes before the fault of a file that is cut off.
    return GzipFile(fileobj=file, mode="rb").read1, max(ANY_GZIP_BYTES, MAX_GZIP_RATIO * packed)


def _require_text(start: bytes, name: str) -> None:
    for magic, what in _NOT_TEXT.items():
        if start.lstrip(b"\r\n").startswith(magic):
            raise InputError(f"{name}: this is {what}")
    if start[257:263] in (b"ustar\0", b"ustar ") and b"\0" in start[:257]:
        raise InputError(f"{name}: this is a tar archive; unpack it")


def encoding_of(start: bytes) -> str:
    """Return the encoding that the byte-order mark names, or else UTF-8."""
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if is_utf16 else "utf-8-sig"


def text_chunks(path: Path, name: str) -> Generator[str, None, None]:
    """Yield the file's text, in which every line ending has become a line feed."""
    with closing(byte_chunks(path, name)) as chunks:
        start = next(chunks)
        # Only digits and ASCII names carry meaning, so other text may be in any encoding.
        characters = codecs.getincrementaldecoder(encoding_of(start))(errors="replace")
        decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        blank = 0
        for text in map(decoder.decode, chain([start], chunks)):
            blank = blank + len(text) if text.isspace() else 0
            if blank > MAX_BLANK_CHARS:
                raise InputError(f"{name}: over {MAX_BLANK_CHARS:,} blank characters in a row")
            yield text
        yield decoder.decode(b"", final=True)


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
