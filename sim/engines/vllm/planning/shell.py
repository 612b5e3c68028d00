"""This module finds the parts of a pasted command that only a shell could spell out."""

import re
from collections.abc import Iterator
from itertools import pairwise

from sim.engines.vllm.planning.command_line import Command
from sim.status import Unchecked

EXPANSION = re.compile(r"\$[{(A-Za-z_@*\d]|`")
UNSEEN_WORDS = Unchecked("the words that the shell fills in", "write them out")

_LIST = re.compile(r"\$\{?[@*]|\[[@*]\]\}")
_READS_A_FILE = re.compile(r"source|\.|eval|xargs|dotenv|direnv|envdir|--env-file(=.*)?|.*\.sh;?")
_BEFORE_ONE_VALUE = ("cd", "-v", "--volume", "-p", "--publish", "--name", "--gpus", "--user", "-u")


def unseen_parts(command: Command) -> Iterator[Unchecked]:
    """Yield what may give the server flags or variables that the command does not show."""
    if any(map(_LIST.search, command.words)):
        yield UNSEEN_WORDS
    for word, following in pairwise(["", *command.launcher]):
        activates_python = following.rstrip(";").endswith("/activate")
        if _READS_A_FILE.fullmatch(word) and not activates_python:
            what = "the variables and flags that a file or a script may add"
            yield Unchecked(what, "leave that part out, and write them before the command")
        elif EXPANSION.match(following) and "/" not in following and word not in _BEFORE_ONE_VALUE:
            yield UNSEEN_WORDS
