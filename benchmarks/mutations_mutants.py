"""Read the mutants, plant one in the running process, and judge a run. No file is ever changed."""

import ast
import json
import signal
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from msgspec.structs import astuple
from mutations_harm import events_of, harm_of

import sim
from sim.config.schema import Scenario

MUTANTS = Path(__file__).with_name("mutations.toml")
WITNESSES = Path(__file__).with_name("mutations_witnesses.jsonl")
EXCEPTION, HANG = "exception", "hang"
HANG_SECONDS = 1.0
"""This is CPU time, of which a usual run takes a few milliseconds."""


class Mutant(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    harmless: str = ""
    """It says why the engine is still correct."""
    equivalent: str = ""
    """It says why no run changes. Such a mutant has no witness."""


class Verdict(NamedTuple):
    harm: str | None
    finding: str | None
    """This is the kind of the sanitizer's first finding. Either field can be EXCEPTION or HANG."""

    @property
    def is_caught(self) -> bool:
        return bool(self.harm) and self.finding not in (None, EXCEPTION, HANG)


CLEAN = Verdict(None, None)


class Witness(NamedTuple):
    """A mutant changes the run of this scenario, which is clean without it."""

    verdict: Verdict
    scenario: dict[str, Any]


class _Hang(BaseException):
    """It is no Exception, so that nothing on its way catches it."""


def read_mutants() -> dict[str, Mutant]:
    mutants = {}
    for file, entries in tomllib.loads(MUTANTS.read_text()).items():
        for name, keys in entries.items():
            if name in mutants:
                raise ValueError(f"{MUTANTS.name}: two mutants are named {name}")
            mutants[name] = Mutant(name, file, **keys)
    return mutants


def read_witnesses() -> dict[str, Witness]:
    lines = map(json.loads, WITNESSES.read_text().splitlines())
    return {name: Witness(Verdict(*verdict), scenario) for name, verdict, scenario in lines}


def write_witnesses(witnesses: dict[str, Witness]) -> None:
    kept = [(name, *witnesses[name]) for name in read_mutants() if name in witnesses]
    draft = WITNESSES.with_suffix(".tmp")
    draft.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in kept))
    draft.replace(WITNESSES)


def judge(scenario: Scenario) -> Verdict:
    return Verdict(_guarded(harm_of, scenario), _guarded(_first_finding, scenario))


def fingerprint(scenario: Scenario) -> str | None:
    """Return a value that two runs in one process share if they have the same events."""
    return _guarded(_hash_of_events, scenario)


def _first_finding(scenario: Scenario) -> str | None:
    return next((str(finding.kind) for finding in sim.run(scenario).findings), None)


def _hash_of_events(scenario: Scenario) -> str:
    digest = 0
    for event in events_of(scenario):
        fields = [getattr(field, "id", field) for field in astuple(event)]
        digest = hash((digest, type(event), *fields))
    return str(digest)


def _guarded(measure: Callable[[Scenario], str | None], scenario: Scenario) -> str | None:
    def interrupt(*_: object) -> None:
        raise _Hang

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
    try:
        return measure(scenario)
    except _Hang:
        return HANG
    except Exception:
        return EXCEPTION
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@contextmanager
def planted(function: FunctionType, code: CodeType) -> Iterator[None]:
    """The function gets the code in place, so whoever has imported it runs the mutant too."""
    original, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = original


def compiled(mutant: Mutant) -> tuple[FunctionType, CodeType]:
    """Return the function in which the mutant lies, and that function's mutated code."""
    module = import_module(mutant.file.removesuffix(".py").replace("/", "."))
    path, subject = str(module.__file__), f"{MUTANTS.name}: {mutant.name}"
    source = Path(path).read_text()
    if (matches := source.count(mutant.old)) != 1:
        raise ValueError(f"{subject}: {mutant.old!r} is in {mutant.file} {matches} times, not once")
    line = source.count("\n", 0, source.index(mutant.old)) + 1
    names = list(_scopes_around(ast.parse(source), line))
    function = reduce(getattr, names, module)
    if not isinstance(function, FunctionType):
        raise ValueError(f"{subject}: {mutant.old!r} lies in no plain function of {mutant.file}")
    code = compile(source.replace(mutant.old, mutant.new), path, "exec")
    for name in names:
        code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
    return function, code


def _scopes_around(scope: ast.Module | ast.ClassDef, line: int) -> Iterator[str]:
    for node in scope.body:
        around = node.lineno <= line <= (node.end_lineno or 0)
        if around and isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name
            if isinstance(node, ast.ClassDef):
                yield from _scopes_around(node, line)
