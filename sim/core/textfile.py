"""Stream the lines of a text file, however it was saved."""

import codecs
import gzip
import io
import zlib
from collections.abc import Generator
from pathlib import Path
from typing import BinaryIO, cast

from sim.core.errors import InputError

MAX_LINE_CHARS = 4 << 20

Line = tuple[int, str]


class BadLine(Exception):
    """A line's fault. Whoever knows the file and the line number adds them."""


def unpacked(raw: io.BufferedReader) -> BinaryIO:
    """The file's content, whether it is gzipped or not."""
    return cast(BinaryIO, gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw)


def encoding_of(start: bytes) -> str:
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if is_utf16 else "utf-8-sig"


def numbered_lines(path: Path, name: str) -> Generator[Line, None, None]:
    """Lines that are not blank, stripped of their endings. `name` is the file's name in errors."""
    number = 0
    try:
        with path.open("rb") as raw:
            file = unpacked(raw)
            encoding = encoding_of(file.read(2))
            file.seek(0)
            # Only digits and ASCII names carry meaning, so other text may be in any encoding.
            text = io.TextIOWrapper(file, encoding, errors="replace")
            with text:
                while line := text.readline(MAX_LINE_CHARS + 1):
                    number += 1
                    if len(line) > MAX_LINE_CHARS:
                        raise InputError(
                            f"{name}: line {number}: longer than {MAX_LINE_CHARS:,} characters"
                        )
                    if not line.isspace():
                        yield number, line.rstrip("\n")
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        place = f" after line {number}" if number else ""
        raise InputError(f"{name}: cannot read the file{place}: {cause}") from None
