"""Read `vllm serve` flags as people paste them, and as one release takes them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from sim.config.backends import BACKENDS
from sim.engines.vllm.planning.arguments import Argument, arguments_in, read_config, with_tables
from sim.engines.vllm.planning.command_line import (
    EXPANSION,
    UNSEEN_WORDS,
    Command,
    split_command,
    unseen_parts,
)
from sim.engines.vllm.planning.fields import parse_object
from sim.engines.vllm.planning.grammar import Spelling, check_count, look_up, parse_value, spellings
from sim.engines.vllm.planning.options import NEEDS, OPTIONS, SHORTHANDS, TABLES
from sim.engines.vllm.planning.unmodelled import (
    Gap,
    doubt_about_start,
    gap,
    gap_of_flag,
    gap_of_variable,
    matters,
)
from sim.engines.vllm.planning.versions import DEFAULT_VERSION
from sim.errors import Refusal
from sim.status import Unchecked

CONFIG_FILE = "--config"
OVERRIDES = "--hf-overrides"
LONG_CONTEXT = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"

_BACKEND = "--attention-backend"
_DRAFTER = "--speculative-config"
_RETENTION = "--prefix-cache-retention-interval"
_NO_NEGATION = ("0.26.0", "0.27.0")
"""In these releases no way of starting the server turns a false key of a YAML file into a flag."""


@dataclass
class Flags:
    """This is what one release makes of a command. No value of an unmodelled flag is ever shown."""

    command: Command = field(default=Command([], {}, []), repr=False, compare=False)
    release: str = DEFAULT_VERSION
    dropped: tuple[str, ...] = ()
    """The command is read as if it lacked these flags."""
    values: dict[str, Any] = field(default_factory=dict)
    """These are the modelled flags, by names such as "--speculative-config.method"."""
    model: str | None = None
    """It is the model that the command names, if any."""
    rejected: dict[str, str] = field(default_factory=dict)
    """For each flag at which vLLM stops, it says why."""
    gaps: list[Gap] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    given: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """It holds the last value of every flag that the parser took, by the flag's long name."""

    def get(self, name: str, default: Any = None) -> Any:
        return self.values.get(name, default)

    def under(self, release: str) -> "Flags":
        return self if release == self.release else _read(self.command, release, self.dropped)

    def without(self, name: str) -> "Flags":
        """Drop one flag, or a JSON flag with all of its keys."""
        return _read(self.command, self.release, (*self.dropped, name))

    def then(self, words: Sequence[str]) -> "Flags":
        """Read the command with these words at its end."""
        longer = self.command._replace(words=[*self.command.words, *words])
        return _read(longer, self.release, self.dropped)

    def words_for(self, name: str, value: Any) -> tuple[str, ...]:
        """Return words that change one key of a JSON flag and keep the others, if appended."""
        table, _, key = name.partition(".")
        for shorthand in (flag for flag, meant in SHORTHANDS.items() if meant == name):
            if shorthand in self.given or not self.given.get(table):
                return shorthand, str(value)
        dotted = [each.name.partition(".") for each in arguments_in(self.command.words)]
        for head in reversed([head for head, dot, _ in dotted if dot]):
            if _long_name(head, self.release) == table:
                return f"{head}.{key}", str(value)
        return table, json.dumps(self.given[table] | {key: value})

    @property
    def refusal(self) -> str | None:
        return "; ".join(self.rejected.values()) or None

    @property
    def argv(self) -> list[str]:
        """These are the modelled flags, in a spelling that parses back to them."""
        variables = [f"{LONG_CONTEXT}=1"] if self.get(LONG_CONTEXT) else []
        flags = [pair for pair in self.values.items() if pair[0] != LONG_CONTEXT]
        return variables + [word for name, value in flags for word in _spell(name, value)]


def parse_flags(argv: Sequence[str], release: str = DEFAULT_VERSION) -> Flags:
    """It raises `InputError` if the words, or a `--config` file, cannot be read at all."""
    return _read(split_command(argv), release, ())


def _read(command: Command, release: str, dropped: tuple[str, ...]) -> Flags:
    flags = Flags(command, release, dropped)
    for name, value in command.variables.items():
        if name == LONG_CONTEXT and value.strip().lower() in ("1", "true"):
            flags.values[name] = True
        elif name == LONG_CONTEXT and EXPANSION.search(value):
            _cannot_read(flags, f"{name}, whose value the shell fills in", "write the value out")
        flags.gaps += filter(None, [gap_of_variable(name, value)])
    flags.gaps += map(Gap, dict.fromkeys(unseen_parts(command)))
    first, *arguments = arguments_in(command.words)
    flags.model = next(iter(first.values), None)
    with _rejecting(flags, ""):
        _stray(flags, first.values[1:], Refusal("vllm serve takes one model, and then only flags"))
    for argument in with_tables([*_from_file(flags, arguments), *arguments]):
        name = _long_name(argument.name, release)
        if name not in dropped and not (name.startswith("--spec-") and _DRAFTER in dropped):
            with _rejecting(flags, name):
                _take(flags, look_up(argument.name, release), argument)
    for name, value in _settings(flags).items():
        with _rejecting(flags, name.partition(".")[0]):
            _apply(flags, name, value)
    flags.model = flags.given.get("--model", flags.model)
    return flags


def _long_name(name: str, release: str) -> str:
    with suppress(Refusal):
        return look_up(name, release).flag
    return name


@contextmanager
def _rejecting(flags: Flags, name: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        flags.rejected.setdefault(name, str(refusal))


def _cannot_read(flags: Flags, what: str, advice: str) -> None:
    flags.gaps.append(Gap(Unchecked(what, advice)))


def _from_file(flags: Flags, arguments: list[Argument]) -> Iterator[Argument]:
    files = [each for each in arguments if each.name == CONFIG_FILE and each.values]
    if any(each.joined for each in files):
        _cannot_read(flags, "the file after --config=, which vLLM ignores", "write --config FILE")
    paths = [each.values[0] for each in files if not each.joined]
    if len(paths) > 1 or (paths and not paths[0].endswith((".yaml", ".yml"))):
        flags.rejected[CONFIG_FILE] = "--config takes one file, whose name ends in .yaml or .yml"
        return
    # `vllm serve` looks for the negated flag in its outer parser, which has none of them.
    negates = flags.command.runs_the_module and flags.release not in _NO_NEGATION
    for key, values in read_config(paths[0]) if paths else ():
        if key == "model" and flags.model:
            continue
        if values is not None:
            yield from arguments_in([f"--{key}", *values])[1:]
        elif negates and f"--no-{key}" in spellings(flags.release):
            yield Argument(f"--no-{key}")
        elif (name := f"--{key.replace('_', '-')}") in OPTIONS:
            flags.notes.append(
                f"{paths[0]}: vLLM ignores '{key}: false', so the default is judged; to turn it "
                f"off, write 'no-{name[2:]}: true'"
            )


def _take(flags: Flags, spelling: Spelling, argument: Argument) -> None:
    """Do what the parser does with one flag."""
    name, values = spelling.flag, argument.values
    most = 1 if argument.joined else {"0": 0, "+": len(values)}.get(spelling.count, 1)
    try:
        check_count(spelling, len(values))
    except Refusal as refusal:
        if len(values) <= most:
            raise
        _stray(flags, values[most:], refusal)
        values = values[:most]
    if any(map(EXPANSION.match, values[1:])):  # It may hold flags as well as further values.
        flags.gaps.append(Gap(UNSEEN_WORDS))
    if spelling.kind != "json" and any(map(EXPANSION.search, values)):
        is_unknown = name in (*OPTIONS, *SHORTHANDS, OVERRIDES) or matters(name)
        spelling = Spelling(name, True, spelling.count, "text")
    else:
        is_unknown = len(values) == 1 and bool(EXPANSION.match(values[0]))
    if is_unknown:
        _cannot_read(flags, f"{name}, whose value the shell fills in", "write the value out")
        return
    parsed = [parse_value(spelling, word) for word in values]
    if name in (*TABLES, OVERRIDES) and name in flags.given:
        flags.notes.append(f"{name} is given twice, or as JSON and by keys: vLLM keeps only one")
    one = parsed[0] if parsed else spelling.on
    flags.given[name] = parsed if spelling.count == "+" else one


def _stray(flags: Flags, words: Sequence[str], refusal: Refusal) -> None:
    """A word that belongs to no flag is the model, if the command names none elsewhere."""
    if any(map(EXPANSION.match, words)):
        flags.gaps.append(Gap(UNSEEN_WORDS))
    elif len(words) == 1 and flags.command.runs_the_module:
        _cannot_read(flags, "a word that belongs to no flag", "take it out")
    elif len(words) == 1 and _lacks_a_model(flags):
        flags.model = words[0]
    elif words:
        raise refusal


def _lacks_a_model(flags: Flags) -> bool:
    named = any(word.partition("=")[0] == "--model" for word in flags.command.words)
    return bool(flags.command.launcher) and not (named or flags.model or "--model" in flags.given)


def _settings(flags: Flags) -> dict[str, Any]:
    """Spread the JSON flags into their keys, and reject flags that cannot go together."""
    settings = {name: value for name, value in flags.given.items() if name not in TABLES}
    for table in TABLES:
        settings |= {f"{table}.{key}": each for key, each in (flags.given.get(table) or {}).items()}
    for flag, key in SHORTHANDS.items():
        spelt, keyed = settings.pop(flag, None), settings.pop(key, None)
        if spelt is not None and keyed is not None:
            flags.rejected[flag] = f"vLLM takes {flag} or {key}, but not both"
        elif isinstance(keyed, str):
            with _rejecting(flags, key.partition(".")[0]):
                spelt = parse_value(look_up(flag, flags.release), keyed)
        elif spelt is None:
            spelt = keyed
        settings[flag if flag == _BACKEND else key] = spelt
    for flag, needed in NEEDS.items():
        if settings.get(flag) and not settings.get(needed):
            flags.rejected[flag] = f"{flag} needs {needed}"
    least, most = (settings.get(f"{_DRAFTER}.prompt_lookup_{end}") for end in ("min", "max"))
    if isinstance(least, int) and isinstance(most, int) and least > most:
        flags.gaps.append(doubt_about_start("a prompt_lookup_min above prompt_lookup_max"))
    return settings


def _apply(flags: Flags, name: str, value: Any) -> None:
    if name == OVERRIDES:
        flags.values[name] = parse_object(value, name)
    elif name in OPTIONS and (value is not None or name == _RETENTION):
        try:
            flags.values[name] = OPTIONS[name](value)
        except Refusal as refusal:
            raise Refusal(f"{name} {refusal}") from None
        except (ValueError, TypeError) as error:
            flags.gaps.append(gap(f"{name}: {error}"))
    if name not in OPTIONS or matters(name):
        flags.gaps += filter(None, [gap_of_flag(name, value)])


def _spell(name: str, value: Any) -> list[str]:
    if isinstance(value, bool) and "." not in name:
        return [name if value else f"--no-{name[2:]}"]
    if isinstance(value, tuple):
        return [name, *value]
    if name == _BACKEND and value in BACKENDS:
        return [name, BACKENDS[value].vllm_name]
    if value == "dense" and name == _RETENTION:
        return [name, "None"]
    return [name, value if isinstance(value, str) else json.dumps(value)]
