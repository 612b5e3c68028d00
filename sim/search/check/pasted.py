"""This module reads what the user typed: a model and flags, or a whole command for a server."""

import os
import re
from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple

from sim.engines.real.releases import numbers_of
from sim.engines.vllm.planning.command_line import IMAGE, Command, flag_name, split_command
from sim.errors import CannotCheck, InputError

_TAG = re.compile(r".*:v?(\d+\.\d+\.\d+)(-(cu\d+|x86_64|aarch64|ubuntu\d+))*(@.*)?")
_INSTALLS = re.compile(r"install|add|uvx|pipx|--(with|from)\b.*")
_PIN = re.compile(r"(?:--\w+=)?vllm(?:\[.*\])?(?:=+|@)v?(\d[\w.+]*);?")
_MAY_BE_VLLM = re.compile(r"(.*[=/])?(vllm([^\w-].*|-\d.*)?|.*\.txt;?|\.;?)")
_CONTAINERS = ("docker", "podman", "nerdctl", "apptainer", "singularity", "kubectl")
_OUR_OPTIONS = (
    *("--gpu", "--vllm-version", "--trace", "--save", "--cross-check"),
    *("--json", "--html", "--perfetto", "--log", "--no-remedies"),
)


class Pasted(NamedTuple):
    model: str | None
    """There is none if the command itself is to name it."""
    command: Command
    version: str | None
    notes: list[str]
    """They say where the command names another release than the one that is judged."""


def read_pasted(first: str, rest: Sequence[str], version: str | None) -> Pasted:
    line = " ".join((first, *rest))
    names_a_model = os.path.exists(first) or re.fullmatch(r"[^\s=]*(/[^\s=]*|\.json)", first)
    is_command = not names_a_model and re.search(r"\b(vllm|sglang)\b", line)
    command = split_command((first, *rest) if is_command else rest)
    if command.starts_sglang:
        raise CannotCheck("this command, which starts SGLang", "give one that starts vLLM")
    if command.has_other_servers:
        raise CannotCheck("this command, which starts several servers", "check each by itself")
    if misplaced := [name for name in map(flag_name, command.words) if name in _OUR_OPTIONS]:
        raise InputError(f"{misplaced[0]} is kvsan's own option, so it goes before the two dashes")
    installed = _release_installed(command)
    named, notes = installed or _release_in_image(command), []
    if named and not (version or numbers_of(named)):
        raise CannotCheck(f"vLLM {named}, whose release is not known", "give --vllm-version")
    if named and named != version:
        which = f"but {version} is judged" if version else "so that is judged"
        source = "the command installs" if installed else "the image is"
        notes.append(f"{source} vLLM {named}, {which}")
    return Pasted(None if is_command else first, command, version or named, notes)


def _release_installed(command: Command) -> str | None:
    """Return the release that the command pins, or else words for one that it leaves open."""
    words = list(dropwhile(lambda word: not _INSTALLS.fullmatch(word), command.launcher))
    if pins := [match[1] for match in map(_PIN.fullmatch, words) if match]:
        return pins[-1]
    # The last words are the program, which only uvx and pipx also take for a package.
    packages = words if words[:1] in (["uvx"], ["pipx"]) else words[:-2]
    return "without a pin" if any(map(_MAY_BE_VLLM.fullmatch, packages)) else None


def _release_in_image(command: Command) -> str | None:
    """Return the release in an image's tag, or else words that name the image or container."""
    if images := [word for word in command.launcher if IMAGE.fullmatch(word)]:
        return match[1] if (match := _TAG.fullmatch(images[-1])) else images[-1]
    in_container = any(os.path.basename(word) in _CONTAINERS for word in command.launcher)
    return "in that container" if in_container else None
