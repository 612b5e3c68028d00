"""This module says which flags and values a release's argument parser takes."""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from sim.engines.vllm.planning.versions import RELEASES
from sim.errors import Refusal, excerpt, suggest

SERVE_TABLE = Path(__file__).with_name("serve_table.toml")
_RELEASES_BY_ROW = tomllib.loads(SERVE_TABLE.read_text("utf-8"))

_SIZE = r"\d+(?:\.\d+)?[kmgt]|\d+[KMGT]"
_STRING_OR_SIZE = re.compile(rf'"(?:[^"\\]|\\.)*"|(?<![\w.])({_SIZE})\b')
_OF_ASCEND = {
    "--kv-cache-dtype": ("int8",),
    "--attention-backend": ("ASCEND", "ASCEND_MLA", "ASCEND_SFA"),
}
"""Its plug-in adds these values, and planning refuses them on any other device."""
_INSTEAD = {
    "--tp": "-tp",
    "--tp-size": "-tp",
    "--dp-size": "-dp",
    "--pp": "-pp",
    "--mem-fraction-static": "--gpu-memory-utilization",
    "--page-size": "--block-size",
    "--context-length": "--max-model-len",
    "--max-running-requests": "--max-num-seqs",
    "--chunked-prefill-size": "--max-num-batched-tokens",
    "--disable-radix-cache": "--no-enable-prefix-caching",
    "--speculative-model": "--speculative-config",
    "--num-speculative-tokens": "--speculative-config",
}
"""These are the names that SGLang, or an older vLLM, has for a flag."""


@dataclass(frozen=True)
class Spelling:
    """This is one way to write a flag, with what must follow it."""

    flag: str
    """It is the flag's first long name."""
    on: bool
    count: str = "0"
    """The number of values is 0, 1, ? for at most one, or + for at least one."""
    kind: str = ""
    optional: bool = False
    words: tuple[str, ...] = ()
    """These are the choices, or the keys of a JSON object, if they are known."""


@cache
def spellings(release: str) -> Mapping[str, Spelling]:
    found = {}
    for row in rows_of(release):
        names, count, kind, *words = (*row.split(), "0", "")[: max(len(row.split()), 3)]
        flag = names.partition("|")[0]
        for name in names.split("|"):
            found[name.lstrip("!")] = Spelling(
                flag, name[0] != "!", count, kind.rstrip("?"), kind.endswith("?"), tuple(words)
            )
    return found


def rows_of(release: str) -> list[str]:
    return [row for row, releases in _RELEASES_BY_ROW.items() if release in releases]


def look_up(name: str, release: str) -> Spelling:
    """Find a flag as argparse does, which takes any unique prefix. It raises `Refusal`."""
    known = spellings(release)
    longer = [name] if name in known else [each for each in known if each.startswith(name)]
    if len(longer) == 1:
        return known[longer[0]]
    if longer:
        some = ", ".join(sorted(longer)[:4]) + " or others" * (len(longer) > 4)
        raise Refusal(f"{name} is ambiguous in vLLM {release}: it could be {some}")
    shown = name if name.isprintable() and len(name) <= 80 else excerpt(name)
    raise Refusal(f"vLLM {release} has no {shown}{_hint(name, release)}")


def _hint(name: str, release: str) -> str:
    if others := [each for each in RELEASES if name in spellings(each)]:
        return f", which is in {', '.join(others)}"
    if name in _INSTEAD:
        return f" (its flag for that is {_INSTEAD[name]})"
    near = get_close_matches(name, spellings(release), n=1, cutoff=0.85)
    return f" (did you mean {near[0]}?)" if near else ""


def check_count(spelling: Spelling, given: int) -> None:
    """It raises `Refusal`, which quotes no value, since one may be a secret."""
    least, most = {"0": (0, 0), "1": (1, 1), "?": (0, 1), "+": (1, given)}[spelling.count]
    if given < least:
        raise Refusal(f"{spelling.flag} needs a value")
    if given > most == 0:
        raise Refusal(f"{spelling.flag} is a switch, and takes no value")
    if given > most:
        advice = " (put JSON in single quotes)" * (spelling.kind == "json")
        raise Refusal(f"{spelling.flag} takes one value, not {given}{advice}")


def parse_value(spelling: Spelling, word: str) -> Any:
    """Return a number or a table for a word of that kind, else the word. It raises `Refusal`."""
    flag, kind = spelling.flag, spelling.kind
    if spelling.optional and word in ("", "None"):
        return None
    if kind == "choice":
        return _choice(spelling, word.upper() if flag == "--attention-backend" else word)
    if kind == "json":
        return _table(spelling, word)
    is_auto = flag == "--max-model-len" and word.lower() == "auto"
    if kind == "text" or is_auto or (kind == "size" and re.fullmatch(_SIZE, word)):
        return word
    try:
        return float(word) if kind == "float" else int(word)
    except ValueError:
        wanted = "a number" if kind == "float" else "a whole number"
        raise Refusal(f"{flag} takes {wanted}, not {excerpt(word)}") from None


def _choice(spelling: Spelling, word: str) -> str:
    if word in (*spelling.words, *_OF_ASCEND.get(spelling.flag, ())):
        return word
    by_lower = {choice.lower(): choice for choice in spelling.words}
    near = get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    hint = f"did you mean {by_lower[near[0]]}?" if near else suggest("", spelling.words)
    raise Refusal(f"{spelling.flag} does not take {excerpt(word)} ({hint})")


def _table(spelling: Spelling, word: str) -> Any:
    # vLLM lets a size such as 80g stand in JSON without quotes.
    quoted = _STRING_OR_SIZE.sub(lambda match: f'"{match[1]}"' if match[1] else match[0], word)
    try:
        table = json.loads(quoted)
    except (ValueError, RecursionError):
        raise Refusal(f"{spelling.flag} takes JSON, and its value is not valid JSON") from None
    if not spelling.words:
        return table
    if not isinstance(table, dict):
        raise Refusal(f"{spelling.flag} takes a JSON object")
    if spelling.flag == "--speculative-config":
        table = {key.replace("-", "_"): value for key, value in table.items()}
    for key in table:
        if key not in spelling.words:
            near = get_close_matches(key, spelling.words, n=1, cutoff=0.8)
            hint = f" (did you mean {near[0]}?)" if near else ""
            raise Refusal(f"{spelling.flag} has no key {excerpt(key)}{hint}")
    return table
