"""Find the words that reach `vllm serve`: in a pasted command, and in its `--config` file."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from sim.core.errors import InputError, excerpt
from sim.planning.fields import read_text

VARIABLE = re.compile(r"([A-Z][A-Z0-9_]*)=(.*)", re.DOTALL)

_MODULE_OR_IMAGE = re.compile(r"vllm\.entrypoints\..*|.*/vllm-openai[\w-]*([:@].*)?")
_SEVERAL_WORDS = re.compile(r"(--?[\w.-]+(=[^\s{\[]\S*)?|vllm|python[\d.]*|[A-Z][A-Z0-9_]*=\S*)\s")
_WHOLE_COMMAND = re.compile(r"(?!-).*\s(--?[A-Za-z]|serve\s)", re.DOTALL)
_END_OF_COMMAND = ("|", "|&", "||", "&", "&&", ";")
_REDIRECTION = re.compile(r"[\d&]?>>?(\S*)")


def serve_words(argv: Sequence[str]) -> list[str]:
    """The environment variables, then what follows the program, less any redirection."""
    words = [word for at, entry in enumerate(argv) for word in _words(entry, first=at == 0)]
    start = 0
    if words and not words[0].startswith("-"):
        start = max((at + 1 for at in range(len(words)) if _ends_launcher(words, at)), default=0)
    variables = [word for word in words[:start] if VARIABLE.fullmatch(word)]
    own = takewhile(lambda word: word not in _END_OF_COMMAND, words[start:])
    return [*variables, *_without_redirections(own)]


def _without_redirections(words: Iterator[str]) -> Iterator[str]:
    for word in words:
        redirection = _REDIRECTION.fullmatch(word)
        if not redirection:
            yield word
        elif not redirection[1]:
            next(words, None)


def _ends_launcher(words: list[str], at: int) -> bool:
    if words[at] == "serve":
        return at == 0 or "vllm" in words[at - 1]
    return bool(_MODULE_OR_IMAGE.fullmatch(words[at]))


def _words(entry: str, first: bool) -> list[str]:
    if "\n" in entry:
        entry = re.sub(r"(?m)(^|[ \t])#.*", "", entry)
    entry = re.sub(r"\\[ \r]*\n", " ", entry).strip("\\ \t\r\n\xa0")
    entry = re.sub(r"(^|\s)[\u2013\u2014]-?(?=[a-z])", r"\1--", entry)  # an editor's dash
    parts = [entry]
    if _SEVERAL_WORDS.match(entry) or (first and _WHOLE_COMMAND.match(entry)):
        try:
            parts = shlex.split(entry.replace("\xa0", " "))
        except ValueError as error:
            raise InputError(f"the flags cannot be split into words: {error}") from None
    return [word for word in map(str.strip, parts) if word not in ("", "--")]


def words_in_yaml(path: str) -> Iterator[tuple[str, list[str]]]:
    """Each flag in a `--config` file, with its values."""
    import yaml

    text = read_text(Path(path), f"--config {path}")
    try:
        document = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The library's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        cause = f": {error.problem}" if isinstance(error, yaml.scanner.ScannerError) else ""
        raise InputError(f"{path}: {place}not valid YAML{cause}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected lines such as 'kv-cache-dtype: fp8'")
    for key, value in document.items():
        if value not in (None, []):
            values = value if isinstance(value, list) else [value]
            yield f"--{key}", [_as_word(each, f"{path}: {excerpt(key)}") for each in values]


def _as_word(value: Any, place: str) -> str:
    try:
        return json.dumps(value, default=str) if isinstance(value, dict) else str(value)
    except (TypeError, ValueError, RecursionError):
        raise InputError(f"{place}: cannot be written as JSON") from None
