"""Users add policies of their own here. Only --plugin or the user's program ever imports one."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, get_args

from sim.caches.formats import FORMATS
from sim.config.limits import MAX_TOKENS
from sim.errors import InputError, Refusal, excerpt, suggest
from sim.faults.decisions import DECISIONS
from sim.faults.hooks import SOUND, Policies

Function = TypeVar("Function", bound=Callable[..., Any])

_BUILT_IN = {key: set(one.policies) for key, one in DECISIONS.items() if one.is_field}
_BOUNDS = {
    **dict.fromkeys(("ring_sizing", "block_sizing", "remote_pages"), (1, MAX_TOKENS)),
    "lookahead": (0, 1024),
    "table_width": (1, None),
    "dummy_slot": (-1, None),
    "offset_bits": (8, 64),
}
"""Any other hook that answers with a number may give one from 0."""

Plugin = tuple[str, bytes]
"""A plugin is a path and what the file held. Workers on other machines get both."""

_loaded: list[Plugin] = []


def policy(key: str, name: str | None = None) -> Callable[[Function], Function]:
    """Decorate a function to make it a policy that `design.KEY = NAME` selects.

    `name` defaults to the function's, with hyphens for underscores. The function is given those of
    the key's arguments that it names, which `kvsan explain design.KEY` lists. It must keep no
    state, and may raise `sim.Refusal`.
    """
    if not isinstance(key, str):
        raise InputError('sim.policy needs a key, as in @sim.policy("zeroing")')
    key = key.removeprefix("design.")
    if key not in _BUILT_IN:
        raise InputError(f"no policy decides {excerpt(key)}; {suggest(key, _BUILT_IN)}")

    def register(function: Function) -> Function:
        chosen = name or function.__name__.replace("_", "-")
        if not isinstance(chosen, str) or not re.fullmatch(r"\w[\w.+-]{0,63}", chosen):
            raise InputError(f"{excerpt(chosen)} is no name for a policy: use letters and hyphens")
        if chosen in _BUILT_IN[key]:
            raise InputError(f"design.{key} already has a policy {chosen!r}; choose another name")
        DECISIONS[key].policies[chosen] = _guarded(function, chosen, key)
        return function

    return register


def load_plugin(path: str) -> None:
    """Run a Python file, which adds its policies with `sim.policy`."""
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read the plugin: {error.strerror}") from None
    run_plugin((path, source))


def loaded_plugins() -> tuple[Plugin, ...]:
    return tuple(_loaded)


def run_plugin(plugin: Plugin) -> None:
    path, source = plugin
    before = _registered()
    module = ModuleType(f"kvsan_plugin_{len(sys.modules)}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    try:
        with redirect_stdout(sys.stderr):  # What it prints must not spoil --json.
            exec(compile(source, path, "exec"), vars(module))
    except SyntaxError as error:
        raise InputError(f"{path}: line {error.lineno or 1}: not Python: {error.msg}") from None
    except (Exception, SystemExit) as error:
        raise InputError(_blame(error, path)) from None
    if _registered() == before:
        raise InputError(f'{path}: it adds no policy; mark a function with @sim.policy("zeroing")')
    _loaded.append(plugin)


def _registered() -> list[Any]:
    return [function for entry in DECISIONS.values() for function in entry.policies.values()]


def _guarded(function: Callable[..., Any], name: str, key: str) -> Callable[..., Any]:
    """Pass arguments by name, so that a later release can offer more, and check the answer."""
    known = list(inspect.signature(getattr(SOUND, key)).parameters)
    expected, fits = _expected_answer(key)
    wanted = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in known:
            wanted.append(parameter.name)
        elif parameter.kind is parameter.VAR_KEYWORD:
            wanted = list(known)
        elif parameter.default is parameter.empty:
            raise InputError(
                f"the policy {name!r} takes {parameter.name!r}, but it can be given only "
                f"{', '.join(known) or 'nothing'}"
            )
    path = getattr(getattr(function, "__code__", None), "co_filename", name)

    def decide(*arguments: Any) -> Any:
        offered = dict(zip(known, arguments, strict=True))
        try:
            with redirect_stdout(sys.stderr):
                answer = function(**{argument: offered[argument] for argument in wanted})
        except Refusal:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"{_blame(error, path)}, in the policy {name!r}") from error
        if not fits(answer):
            raise InputError(
                f"{path}: the policy {name!r} returned {excerpt(answer)}; it must return {expected}"
            )
        return answer

    return decide


def _expected_answer(key: str) -> tuple[str, Callable[[Any], bool]]:
    """No type checker has seen a plugin. Return what it must answer, and a test of that."""
    if key == "dtype_resolution":
        return f"one of {', '.join(FORMATS)}, or a pair (written, read)", _is_formats
    if key == "cache_key":
        return "a string, a whole number, None, or a tuple of those", _is_plain
    if get_args(Policies.__annotations__[key])[-1] is bool:
        return "True or False", lambda answer: isinstance(answer, bool)
    least, most = _BOUNDS.get(key, (0, None))
    number = f"a whole number from {least}" + (f" to {most:,}" if most else "")
    if key == "capacity":
        return f"None, or {number}", lambda n: n is None or (type(n) is int and n >= least)
    return number, lambda n: type(n) is int and least <= n <= (most or n)


def _is_formats(answer: Any) -> bool:
    names = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer,)
    return all(isinstance(name, str) and name in FORMATS for name in names)


def _is_plain(answer: Any) -> bool:
    if isinstance(answer, tuple):
        return all(map(_is_plain, answer))
    return answer is None or isinstance(answer, str | int | bytes)


def _blame(error: BaseException, path: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == path]
    place = f"line {lines[-1]}: " if lines else ""
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return f"{path}: {place}{kind}{error}"
