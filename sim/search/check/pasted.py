"""This module reads what the user typed: a model and flags, or a whole command for a server."""

import os
import re
from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple

from sim.engines.planning.command_line import (
    IMAGE,
    SGLANG_IMAGE,
    Command,
    flag_name,
    split_command,
)
from sim.engines.real.releases import numbers_of
from sim.errors import CannotCheck, InputError
from sim.search.runner import SGLANG, VLLM

_TAG = re.compile(
    r".*:v?(\d+\.\d+\.\d+(?:\.post\d+)?)(-(cu\d+|runtime|x86_64|aarch64|ubuntu\d+))*(@.*)?"
)
_INSTALLS = re.compile(r"install|add|uvx|pipx|--(with|from)\b.*")
_PIN = r"(?:--\w+=)?PACKAGE(?:\[.*\])?(?:=+|@)v?(\d[\w.+]*);?"
_MAY_BE_THE_PACKAGE = r"(.*[=/])?(PACKAGE([^\w-].*|-\d.*)?|.*\.txt;?|\.;?)"
_IMAGES = {VLLM: IMAGE, SGLANG: SGLANG_IMAGE}
_TITLES = {VLLM: "vLLM", SGLANG: "SGLang"}
_CONTAINERS = ("docker", "podman", "nerdctl", "apptainer", "singularity", "kubectl")
_OUR_OPTIONS = (
    *("--gpu", "--vllm-version", "--sglang-version", "--trace", "--save", "--cross-check"),
    *("--json", "--html", "--perfetto", "--log", "--no-remedies"),
)


class Pasted(NamedTuple):
    model: str | None
    """There is none if the command itself is to name it."""
    command: Command
    version: str | None
    notes: list[str]
    """They say where the command names another release than the one that is judged."""
    engine: str = VLLM


def read_pasted(
    first: str, rest: Sequence[str], version: str | None, sglang_version: str | None = None
) -> Pasted:
    """`version` is vLLM's. Flags alone are SGLang's if its version is given."""
    line = " ".join((first, *rest))
    names_a_model = os.path.exists(first) or re.fullmatch(r"[^\s=]*(/[^\s=]*|\.json)", first)
    if not names_a_model and "sglang_router." in line:
        raise CannotCheck("SGLang's router", "check the `sglang serve` line of one of its workers")
    is_command = not names_a_model and re.search(r"\b(vllm|sglang)\b", line)
    command = split_command((first, *rest) if is_command else rest)
    is_sglang = command.starts_sglang if command.launcher else bool(sglang_version)
    if not command.launcher and any(map(SGLANG_IMAGE.fullmatch, command.words)):
        raise CannotCheck("this command, in which no server is found", "add `sglang serve` to it")
    engine, other = (SGLANG, VLLM) if is_sglang else (VLLM, SGLANG)
    versions, title = {VLLM: version, SGLANG: sglang_version}, _TITLES[engine]
    if versions[other]:
        raise InputError(f"--{other}-version has no use with a server of {title}")
    version = versions[engine]
    if command.has_other_servers:
        raise CannotCheck("this command, which starts several servers", "check each by itself")
    if misplaced := [name for name in map(flag_name, command.words) if name in _OUR_OPTIONS]:
        raise InputError(f"{misplaced[0]} is kvsan's own option, so it goes before the two dashes")
    installed = _release_installed(command, engine)
    named, notes = installed or _release_in_image(command, engine), []
    if named and not (version or numbers_of(named)):
        raise CannotCheck(
            f"{title} {named}, whose release is not known", f"give --{engine}-version"
        )
    if named and named != version:
        which = f"but {version} is judged" if version else "so that is judged"
        source = "the command installs" if installed else "the image is"
        notes.append(f"{source} {title} {named}, {which}")
    return Pasted(None if is_command else first, command, version or named, notes, engine)


def _release_installed(command: Command, engine: str) -> str | None:
    """Return the release that the command pins, or else words for one that it leaves open."""
    words = list(dropwhile(lambda word: not _INSTALLS.fullmatch(word), command.launcher))
    pin, package = (
        re.compile(one.replace("PACKAGE", engine)) for one in (_PIN, _MAY_BE_THE_PACKAGE)
    )
    if pins := [match[1] for match in map(pin.fullmatch, words) if match]:
        return pins[-1]
    # The last words are the program, which only uvx and pipx also take for a package.
    packages = words if words[:1] in (["uvx"], ["pipx"]) else words[:-2]
    return "without a pin" if any(map(package.fullmatch, packages)) else None


def _release_in_image(command: Command, engine: str) -> str | None:
    """Return the release in an image's tag, or else words that name the image or container."""
    if images := [word for word in command.launcher if _IMAGES[engine].fullmatch(word)]:
        return match[1] if (match := _TAG.fullmatch(images[-1])) else images[-1]
    in_container = any(os.path.basename(word) in _CONTAINERS for word in command.launcher)
    return "in that container" if in_container else None
