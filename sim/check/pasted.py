"""What the user typed: a model and flags, or a whole command as it starts a server."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from sim.core.errors import InputError
from sim.planning.flags import Flags, parse_flags
from sim.planning.versions import DEFAULT_VERSION

_IMAGE_TAG = re.compile(r"vllm[\w-]*:v?(\d+\.\d+\.\d+)")
_OUR_OPTIONS = ("--gpu", "--vllm-version", "--trace", "--save", "--cross-check", "--json")


class Pasted(NamedTuple):
    model: str
    flags: Flags
    version: str
    notes: list[str]
    """Where the command says one thing, and kvsan was told another."""


def read_pasted(first: str, rest: Sequence[str], version: str | None) -> Pasted:
    line = " ".join((first, *rest))
    names_a_model = os.path.exists(first) or re.fullmatch(r"[^\s=]*(/[^\s=]*|\.json)", first)
    is_command = not names_a_model and re.search(r"\bvllm\b", line)
    flags = parse_flags((first, *rest) if is_command else rest)
    if misplaced := [name for name in _OUR_OPTIONS if name in flags.unmodelled]:
        raise InputError(f"{misplaced[0]} is kvsan's own option, so it goes before the two dashes")
    if is_command and not flags.model:
        raise InputError("the pasted command names no model; write check MODEL -- FLAGS")
    model, notes = flags.model if is_command and flags.model else first, []
    if flags.model not in (None, model):
        notes.append(f"the flags name the model {flags.model}, but {model} is judged")
    tagged = (match := _IMAGE_TAG.search(line)) and match[1]
    if tagged and tagged != version:
        which = f"but {version} is judged" if version else "so that is judged"
        notes.append(f"the image is vLLM {tagged}, {which}")
    return Pasted(model, flags, version or tagged or DEFAULT_VERSION, notes)
