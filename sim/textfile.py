"""Stream a text file, however it was saved. Nothing seeks, so a pipe will do."""

import codecs
import io
import os
import re
import sys
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from pathlib import Path

from sim.errors import InputError, excerpt

STDIN = "/dev/stdin"
MAX_LINE_CHARS = 4 << 20
MAX_BLANK_CHARS = 16 << 20
MAX_GZIP_RATIO = 250
ANY_GZIP_BYTES = 16 << 20
"""Up to this size, content may be packed at any ratio."""

_STRING_OR_SPACE = re.compile(r"""("(?:\\.|[^"\\\n])*+"?|'[^'\n]*+'?)|\u00a0""")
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

Line = tuple[int, str]


class BadLine(Exception):
    """A line's fault. Whoever knows the file and the line number adds them."""


def require_rereadable(path: str | None) -> None:
    """Each reading of a pipe would get other rows."""
    if path and not os.path.isfile(path):
        exists = os.path.exists(path)
        cause = "save it as a file: it is read many times" if exists else "no such file"
        raise InputError(f"{path}: {cause}")


def byte_chunks(path: Path, name: str) -> Generator[bytes, None, None]:
    """The file's content, whether it is gzipped or not. `name` is the file's name in errors."""
    if "\0" in str(path):
        raise InputError(f"{excerpt(name)}: not a file name")
    try:
        with ExitStack() as cleanup:
            piped = path == Path(STDIN) and sys.stdin and not os.path.isfile(path)
            file = sys.stdin.buffer if piped else cleanup.enter_context(path.open("rb"))
            start = file.read(_CHUNK_BYTES)
            chunks: Iterator[bytes] = iter(partial(file.read, _CHUNK_BYTES), b"")
            if start.startswith(_GZIP):
                chunks = _unpacked(chain([start], chunks), name)
                start = next(chunks, b"")
            for magic, what in _NOT_TEXT.items():
                if start.lstrip(b"\r\n").startswith(magic):
                    raise InputError(f"{name}: this is {what}")
            if start[257:263] in (b"ustar\0", b"ustar ") and b"\0" in start[:257]:
                raise InputError(f"{name}: this is a tar archive; unpack it")
            yield start
            yield from chunks
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name}: cannot read the file: {cause}") from None


def _unpacked(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    member = zlib.decompressobj(wbits=31)
    packed = unpacked = 0
    for chunk in chunks:
        packed += len(chunk)
        while chunk := chunk.lstrip(b"\0") if member.eof else chunk:
            member = zlib.decompressobj(wbits=31) if member.eof else member
            content = member.decompress(chunk, _CHUNK_BYTES)
            chunk = member.unused_data if member.eof else member.unconsumed_tail
            unpacked += len(content)
            if unpacked > max(ANY_GZIP_BYTES, MAX_GZIP_RATIO * (packed - len(chunk))):
                raise InputError(
                    f"{name}: it unpacks to over {MAX_GZIP_RATIO} times its size; "
                    "if that is right, unpack it first"
                )
            if content:
                yield content
    if not member.eof:
        raise EOFError("the gzip data is cut off")


def encoding_of(start: bytes) -> str:
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if is_utf16 else "utf-8-sig"


def text_chunks(path: Path, name: str) -> Generator[str, None, None]:
    """Every line ending becomes a line feed."""
    with closing(byte_chunks(path, name)) as chunks:
        start = next(chunks)
        # Only digits and ASCII names carry meaning, so other text may be in any encoding.
        characters = codecs.getincrementaldecoder(encoding_of(start[:2]))(errors="replace")
        decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        blank = 0
        for chunk in chain([start], chunks):
            text = decoder.decode(chunk)
            blank = blank + len(text) if text.isspace() else 0
            if blank > MAX_BLANK_CHARS:
                raise InputError(f"{name}: over {MAX_BLANK_CHARS:,} blank characters in a row")
            yield text
        yield decoder.decode(b"", final=True)


def split_lines(chunks: Iterable[str], name: str) -> Iterator[str]:
    """Every line, blank or not, without its ending."""

    def batches() -> Iterator[list[str]]:
        done, rest = 0, ""
        for chunk in chunks:
            lines = (rest + chunk).split("\n")
            if len(lines[0]) > MAX_LINE_CHARS:
                raise InputError(
                    f"{name}: line {done + 1}: longer than {MAX_LINE_CHARS:,} characters"
                )
            rest = lines.pop()
            done += len(lines)
            yield lines
        yield [rest]

    return chain.from_iterable(batches())


def as_typed(text: str) -> str:
    """Undo what copying from a web page or a chat adds: a code fence, and no-break spaces."""
    if text.lstrip().startswith("```"):
        text = re.sub(r"(?m)^[ \t]*```[a-zA-Z]*[ \t\r]*$", "", text)
    if "\u00a0" in text:
        text = _STRING_OR_SPACE.sub(lambda found: found[1] or " ", text)
    return text


def is_remark(line: str) -> bool:
    """A comment, or the fence of a code block that was copied along."""
    return line.lstrip().startswith(("#", "//", "```"))


def numbered_lines(path: Path, name: str) -> Generator[Line, None, None]:
    """The lines that are neither blank nor remarks."""
    with closing(text_chunks(path, name)) as chunks:
        for number, line in enumerate(split_lines(chunks, name), 1):
            if line and not line.isspace() and not is_remark(line):
                yield number, line
