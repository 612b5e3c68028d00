"""Parse `vllm serve` flags as people paste them."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from sim.core.errors import InputError, excerpt
from sim.design.backends import BACKENDS
from sim.planning.command_line import VARIABLE, serve_words, words_in_yaml
from sim.planning.fields import MAX_DEPTH, parse_object
from sim.planning.options import ALIASES, OPTIONS, SECRETS, TABLES, skipped_layers, switch

CONFIG_FILE = "--config"
OVERRIDES = "--hf-overrides"
LONG_CONTEXT = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"

_FLAG = re.compile(r"--?[A-Za-z]")
_MOVED = ("--speculative-model", "--num-speculative-tokens")
_NAMES = [name for name in (*OPTIONS, *TABLES, *ALIASES) if name.startswith("--")]


@dataclass(frozen=True)
class Flags:
    values: Mapping[str, Any] = field(default_factory=dict)
    """By their long names, such as "--block-size" and "--speculative-config.method"."""
    unmodelled: tuple[str, ...] = ()
    """Names alone: a value may be a secret."""
    model: str | None = None
    """The model that the pasted command names, if any."""

    def get(self, name: str, default: Any = None) -> Any:
        return self.values.get(name, default)

    def without(self, name: str) -> "Flags":
        """Drop one flag, or a JSON flag with all of its keys."""
        name = _canonical(name)

        def stays(key: str) -> bool:
            return key != name and not key.startswith(f"{name}.")

        kept = {key: value for key, value in self.values.items() if stays(key)}
        return replace(self, values=kept, unmodelled=tuple(filter(stays, self.unmodelled)))

    def then(self, argv: Sequence[str]) -> "Flags":
        """These flags followed by more, which override them."""
        flags, given = self, _split(serve_words(argv))
        for name, words in given:
            if name == CONFIG_FILE:
                flags = _from_file(flags, _only(name, words))
        for name, words in given:
            if name != CONFIG_FILE:
                flags = _apply(flags, name, words) if name else _preamble(flags, words)
        names = [name for name, _ in given]
        for table in TABLES:
            if table in names and any(name.startswith(f"{table}.") for name in names):
                flags = _note(flags, f"{table}.KEY beside JSON, where vLLM drops the JSON,")
        return flags

    @property
    def argv(self) -> list[str]:
        """The modelled flags, in a spelling that parses back to them."""
        variables = [f"{LONG_CONTEXT}=1"] if self.get(LONG_CONTEXT) else []
        flags = [pair for pair in self.values.items() if pair[0] != LONG_CONTEXT]
        return variables + [word for name, value in flags for word in _spell(name, value)]

    @property
    def not_checked(self) -> list[str]:
        entries = []
        for name in self.unmodelled:
            # The keys of one JSON flag share so much that only their own part is compared.
            table, dot, key = name.rpartition(".")
            known = [each[len(table + dot) :] for each in _NAMES if each.startswith(table + dot)]
            near = get_close_matches(key, known, n=1, cutoff=0.88)
            hint = f"; did you mean {table}{dot}{near[0]}?" if near else ""
            hint = "; it is now a key of --speculative-config" if name in _MOVED else hint
            entries.append(f"{name} is not modelled{hint}")
        return entries


def parse_flags(argv: Sequence[str]) -> Flags:
    """Raises `InputError` for a malformed value."""
    return Flags().then(argv)


def _split(words: list[str]) -> list[tuple[str, list[str]]]:
    """Each flag with the words after it. What precedes the first flag has no name."""
    flags: list[tuple[str, list[str]]] = [("", [])]
    for word in words:
        name, values = flags[-1]
        secret = name in SECRETS and not word.startswith("--") and word not in ALIASES
        if not _FLAG.match(word) or secret:
            values.append(word)
        else:
            name, equals, value = word.partition("=")
            flags.append((_canonical(name), [value] if equals else []))
    return flags


def _canonical(name: str) -> str:
    head, dot, key = name.partition(".")
    if head.startswith("--"):
        head = head.replace("_", "-")
    # argparse takes any prefix that is unique. A short one may well be a flag of its own.
    longer = {each.partition(".")[0] for each in _NAMES if each.startswith(head)}
    if len(longer) == 1 and len(head) >= 14:
        (head,) = longer
    head = ALIASES.get(head, head)
    name = head + dot + (key if head == OVERRIDES else key.replace("-", "_"))
    return ALIASES.get(name, name)


def _preamble(flags: Flags, words: list[str]) -> Flags:
    models = []
    for word in words:
        if variable := VARIABLE.fullmatch(word):
            known = variable[1] == LONG_CONTEXT
            allowed = variable[2].lower() in ("1", "true")
            flags = _set(flags, variable[1], allowed) if known else _note(flags, variable[1])
        else:
            models.append(word)
    if len(models) > 1:
        raise InputError(f"expected vllm serve's flags, but {len(models)} other words come first")
    return replace(flags, model=models[0]) if models else flags


def _from_file(flags: Flags, path: str) -> Flags:
    for name, words in words_in_yaml(path):
        try:
            flags = _apply(flags, _canonical(name), words)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return flags


def _only(name: str, words: list[str]) -> str:
    if len(words) != 1:
        advice = "; put JSON in single quotes" if name in TABLES and words else ""
        raise InputError(f"{name}: expected one value, got {len(words)}{advice}")
    return words[0]


def _apply(flags: Flags, name: str, words: list[str]) -> Flags:
    positive = _canonical("--" + name.removeprefix("--no-"))
    if name.startswith("--no-") and OPTIONS.get(positive) is switch and not words:
        return _set(flags, positive, False)
    if name not in (*OPTIONS, *TABLES, "--model") and not name.startswith(f"{OVERRIDES}."):
        return _note(flags, name)
    if OPTIONS.get(name) is switch and not words:
        return _set(flags, name, True)
    if OPTIONS.get(name) is skipped_layers and words:
        words = [" ".join(words)]
    word = _only(name, words)
    if name == "--model":
        return replace(flags, model=word)
    if name.startswith(OVERRIDES):
        return _override(flags, name, word)
    if name not in TABLES:
        return _read(flags, name, word)
    flags = flags.without(name)
    for key, value in parse_object(word, name).items():
        inner = _canonical(f"{name}.{key}")
        if value is not None:
            flags = _read(flags, inner, value) if inner in OPTIONS else _note(flags, inner)
    return flags


def _read(flags: Flags, name: str, value: Any) -> Flags:
    try:
        return _set(flags, name, OPTIONS[name](value))
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _override(flags: Flags, name: str, word: str) -> Flags:
    keys = name.split(".")[1:]
    if not keys:
        return _set(flags, name, parse_object(word, name))
    if len(keys) > MAX_DEPTH:
        raise InputError(f"{excerpt(name)}: nested more than {MAX_DEPTH} deep")
    value: Any = word
    with suppress(InputError):
        value = parse_object(f'{{"value": {word}}}', name)["value"]
    return _set(flags, OVERRIDES, _with_key(flags.get(OVERRIDES), keys, value))


def _with_key(table: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    table = table if isinstance(table, dict) else {}
    return {**table, keys[0]: _with_key(table.get(keys[0]), keys[1:], value)}


def _set(flags: Flags, name: str, value: Any) -> Flags:
    return replace(flags, values={**flags.values, name: value})


def _note(flags: Flags, name: str) -> Flags:
    name = name if name.isprintable() and len(name) <= 80 else excerpt(name)
    return replace(flags, unmodelled=tuple(dict.fromkeys((*flags.unmodelled, name))))


def _spell(name: str, value: Any) -> list[str]:
    if isinstance(value, bool) and "." not in name:
        return [name if value else f"--no-{name[2:]}"]
    if isinstance(value, tuple):
        return [name, *value]
    if name == "--attention-backend" and value in BACKENDS:
        return [name, BACKENDS[value].vllm_name]
    if value == "dense" and name == "--prefix-cache-retention-interval":
        return [name, "None"]
    return [name, value if isinstance(value, str) else json.dumps(value)]
