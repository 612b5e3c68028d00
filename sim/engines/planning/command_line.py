"""Find the words that reach the server in a pasted command, and what only a shell could add."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from sim.errors import InputError
from sim.status import Unchecked

IMAGE = re.compile(
    r"(?:[\w.:-]+/)+vllm-(?:openai|ascend)[\w-]*(?:[:@].*)?|(?:[\w.:-]+/)*vllm[\w-]*[:@][^/]*"
)

_VARIABLE = re.compile(r"(?:--env=|-e=?)?([A-Z][A-Z0-9_]*)=(.*)", re.DOTALL)
_MODULE = "vllm.entrypoints."
SGLANG_IMAGE = re.compile(r"(?:[\w.:-]+/)+sglang[:@][^/]*|lmsysorg/sglang")
_SGLANG_MODULE = "sglang.launch_server"
_SEVERAL_WORDS = re.compile(
    r"(--?[\w.-]+(=[^\s{\[]\S*)?|vllm|sglang|docker|podman|python[\d.]*|[A-Z][A-Z0-9_]*=\S*)\s"
)
_WHOLE_COMMAND = re.compile(r"(?!-).*\s(--?[A-Za-z]|serve\s)", re.DOTALL)
_END_OF_COMMAND = ("|", "|&", "||", "&", "&&", ";")
_QUOTED_SERVER = re.compile(r"(vllm|sglang)\s+serve\s|\s-m\s+(vllm\.entrypoints|sglang)\.")
_REDIRECTION = re.compile(r"[\d&]?>>?(\S*)")
EXPANSION = re.compile(r"\$[{(A-Za-z_@*\d]|`")
UNSEEN_WORDS = Unchecked("the words that the shell fills in", "write them out")

_SECRET = re.compile(
    r"(--(?:[\w-]*(?:api[-_]keys?|password)|watermark[-_]key[\w-]*|hf[-_]token)(?:=| +)"
    r"|\b[A-Z_]*(?:TOKEN|KEY|SECRET|PASSWORD)=)"
    r"[^\s'\"]+(?: +[^\s'\"-][^\s'\"=]*(?= --|$))*"
)
_LIST = re.compile(r"\$\{?[@*]|\[[@*]\]\}")
_READS_A_FILE = re.compile(r"source|\.|eval|xargs|dotenv|direnv|envdir|--env-file(=.*)?|.*\.sh;?")
_BEFORE_ONE_VALUE = ("cd", "-v", "--volume", "-p", "--publish", "--name", "--gpus", "--user", "-u")


class Command(NamedTuple):
    launcher: list[str]
    """These words start the server. There are none if only flags were given."""
    variables: dict[str, str]
    words: list[str]
    """These follow the program, less any redirection."""
    has_other_servers: bool = False
    """The pasted text starts further servers, whose flags are not among `words`."""

    @property
    def starts_sglang(self) -> bool:
        program = [word.rpartition("/")[2] for word in self.launcher[-2:]]
        return program == ["sglang", "serve"] or program[-1:] == [_SGLANG_MODULE]

    @property
    def runs_the_module(self) -> bool:
        return bool(self.launcher) and self.launcher[-1].startswith((_MODULE, _SGLANG_MODULE))


def split_command(argv: Sequence[str]) -> Command:
    words = [word for at, entry in enumerate(argv) for word in _words(entry, first=at == 0)]
    ends = [at for at in range(len(words)) if _ends_launcher(words, at)]
    start = ends[-1] + 1 if ends and not words[0].startswith("-") else 0
    own = list(takewhile(lambda word: word not in _END_OF_COMMAND, words[start:]))
    leading = list(takewhile(_VARIABLE.fullmatch, own))
    settings = filter(None, map(_VARIABLE.fullmatch, [*words[:start], *leading]))
    # A variable that is only named, as in `docker run -e NAME`, gets its value from the shell.
    named = re.findall(r"(?:VLLM|SGLANG)_\w+", " ".join(words[:start]))
    variables = {name: f"${name}" for name in named}
    variables |= {match[1]: match[2].rstrip(";") for match in settings}
    others = any(_is_another_server(words, at, start) for at in ends)
    others |= bool(ends) and any(map(_QUOTED_SERVER.search, words))
    flags = [*_without_redirections(iter(own[len(leading) :]))]
    return Command(words[:start], variables, flags, others)


def _is_another_server(words: list[str], at: int, start: int) -> bool:
    """Tell whether the word at `at` starts another server than the one that is read."""
    if at == start - 1:
        return False
    if not IMAGE.fullmatch(words[at]):
        return True
    # An image may be only pulled, or be the container in which the program runs.
    later = words[at + 1 : start]
    is_apart = any(word.endswith(_END_OF_COMMAND) or IMAGE.fullmatch(word) for word in later)
    return words[at - 1] != "pull" and (is_apart or at >= start)


def _without_redirections(words: Iterator[str]) -> Iterator[str]:
    for word in words:
        redirection = _REDIRECTION.fullmatch(word)
        if not redirection:
            yield word
        elif not redirection[1]:
            next(words, None)


def _ends_launcher(words: list[str], at: int) -> bool:
    if words[at] == "serve":
        return at == 0 or "vllm" in words[at - 1] or words[at - 1].endswith("sglang")
    return words[at].startswith((_MODULE, _SGLANG_MODULE)) or bool(
        IMAGE.fullmatch(words[at]) and _may_be_image(words, at)
    )


def _may_be_image(words: list[str], at: int) -> bool:
    """A container's own options, such as a volume, can look like one."""
    return at == 0 or words[at - 1] not in ("-v", "--volume", "--add-host", "--served-model-name")


def _words(entry: str, first: bool) -> list[str]:
    if not entry:
        return [entry]  # An empty value, as of an unset "$KEY", is still a value.
    if "\n" in entry:
        entry = re.sub(r"(?m)(^|[ \t])#.*", "", entry)
    entry = re.sub(r"\\[ \r]*\n", " ", entry).strip("\\ \t\r\n\xa0")
    entry = re.sub(r"(^|\s)[\u2013\u2014]-?(?=[a-z])", r"\1--", entry)  # an editor's dash
    parts = [entry] if entry else []
    if _SEVERAL_WORDS.match(entry) or (first and _WHOLE_COMMAND.match(entry)):
        try:
            parts = shlex.split(entry.replace("\xa0", " "))
        except ValueError as error:
            raise InputError(f"the flags cannot be split into words: {error}") from None
    return [word.strip() for word in parts if not word or word.strip() not in ("", "--")]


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


def flag_name(word: str) -> str:
    """Return the flag that a word gives, without its value or its dotted key, or else nothing."""
    match = re.match(r"--?[A-Za-z][\w-]*", word)
    return match[0].replace("_", "-") if match else ""


class Given(NamedTuple):
    name: str
    """It is empty for the words before the first flag."""
    words: tuple[str, ...]


def by_flag(words: Sequence[str]) -> list[Given]:
    """Put each flag together with the values that follow it."""
    starts = sorted({0, len(words), *(at for at, word in enumerate(words) if flag_name(word))})
    return [Given(flag_name(words[at]), tuple(words[at:end])) for at, end in pairwise(starts)]


def without_secrets(text: str) -> str:
    """Hide the keys and tokens in a command, or in a message that quotes one."""
    return _SECRET.sub(r"\1***", text)
